//! Follows TCP's changes of state: a `connect`, which is a call of its own, and a connection's birth and end.

use tracer_common::event_log::event;
use tracer_common::exchange::Answered;
use tracer_common::requests::Kind;

use super::connections::{self, close_connection, closer, met, open_connection};
use super::socket_events::{self, log_arrival, log_touch};
use super::{services, transit};
use crate::config::mode;
use crate::kernel::context::now;
use crate::kernel::socket::state;
use crate::kernel::stream::Stream;

/// An Internet socket is about to enter the state `next`.
#[inline(always)]
pub fn change_state(stream: Stream, next: u8) -> Option<()> {
    let socket = stream.socket.0;
    if next == state::SYN_SENT {
        begin_connect(socket)?;
    } else if next == state::ESTABLISHED {
        let was_connecting = stream.socket.state() == state::SYN_SENT;
        let connect_ns = was_connecting.then(|| end_connect(socket)).flatten();
        let slot = open_connection(socket, met::AT_BIRTH);
        if mode().has_log() {
            socket_events::logged(slot)?.connect_ns = connect_ns?;
        }
    } else if stream.will_be_done(stream.is_accepted(), next) {
        let (slot, connection) = connections::existing(socket)?;
        // No next request will tell when the last answer left.
        if mode().has_log() && connection.kind == Kind::REQUEST && !connection.turns.is_closed() {
            let sent = connections::sent(connection, stream, now());
            let held_ns = sent.left_ns.saturating_sub(connection.turns.spoke_ns());
            transit::note_arrival(slot, now(), held_ns);
        }
        close_connection(slot, closer::CURRENT);
    }
    Some(())
}

/// This runs in the caller's own system call.
#[inline(always)]
fn begin_connect(socket: u64) -> Option<()> {
    let slot = open_connection(socket, met::AT_CONNECT);
    let Some(connection) = connections::at(slot) else {
        connections::count_if_full();
        return None;
    };
    services::hold(slot, connection);
    if mode().has_log() {
        let began_ns = connection.turns.began_ns();
        log_touch(slot, event::SOCKET_SENT.into(), began_ns, began_ns);
    }
    Some(())
}

/// Returns when it began.
#[inline(always)]
fn end_connect(socket: u64) -> Option<u64> {
    let (slot, connection) = connections::existing(socket)
        .filter(|(_, it)| it.kind == Kind::CONNECT && !it.turns.is_closed())?;
    let (began_ns, now) = (connection.turns.began_ns(), now());
    let answered = Answered {
        began_ns,
        queued_ns: 0,
        ns: now.saturating_sub(began_ns),
    };
    services::count(connection, answered);
    services::count_retransmissions(connection);
    connection.turns.close();
    if mode().has_log() {
        log_arrival(slot, now, began_ns, 0);
        transit::note_arrival(slot, now, answered.ns);
    }
    Some(began_ns)
}
