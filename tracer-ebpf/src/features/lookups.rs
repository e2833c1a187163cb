//! Gives a resolver's socket's questions and replies to its state machine. Reads go the way of any other socket's.

use tracer_common::event_log::event;
use tracer_common::requests::Protocol;

use super::socket_events::{log_arrival, log_touch};
use super::{connections, services};
use crate::config::mode;
use crate::kernel::context::now;
use crate::kernel::stream::Stream;

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_question(socket: u64) -> u32 {
    let Some((slot, connection)) = connections::find(Stream::known(socket, Protocol::DNS)) else {
        connections::count_if_full();
        return 0;
    };
    let now = now();
    services::count_answered(connection, connections::noted_sends(connection, now));
    services::hold(slot, connection);
    if connection.turns.ask_resolver(now) {
        services::add_retransmissions(connection, 1);
    }
    if mode().has_log() {
        let began_ns = connection.turns.began_ns();
        log_touch(slot, event::SOCKET_SENT.into(), now, began_ns);
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_reply(socket: u64) -> u32 {
    let Some((slot, connection)) = connections::find(Stream::known(socket, Protocol::DNS)) else {
        return 0;
    };
    let now = now();
    let began_ns = connection.turns.hear_resolver(now);
    if mode().has_log() {
        log_arrival(slot, now, began_ns, 0);
    }
    0
}
