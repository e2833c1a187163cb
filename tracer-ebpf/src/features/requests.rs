//! Gives each connection's arrivals, reads and sends to its state machine, and passes on what that makes of them.
//!
//! The three steps are exported functions, so that the verifier walks each once.

use aya_ebpf::helpers::generated::{bpf_get_current_pid_tgid, bpf_get_current_task};
use tracer_common::event_log::event;
use tracer_common::exchange::{Part, is_after};
use tracer_common::requests::Connection;

use super::connections::{
    self, close_connection, closer, count_answered, is_followed, met, open_connection,
};
use super::services::{self, hold_connection};
use super::socket_events::log_socket;
use crate::atomic::increment;
use crate::config::{config, mode};
use crate::kernel::context::now;
use crate::kernel::socket::state;
use crate::kernel::stream::Stream;
use crate::maps::{control, enabled};

#[inline(always)]
fn stream(socket: u64) -> Option<Stream> {
    Stream::of(socket).filter(|_| config!(connections) != 0 && enabled().is_some())
}

/// Data, a FIN or a new connection has come to a socket of any kind.
///
/// On a Unix socket this runs in the sender's own call, before it wakes anyone, so it stands for the send too.
#[inline(always)]
pub fn data_ready(socket: u64) -> Option<()> {
    let stream = stream(socket).filter(|it| it.socket.state() != state::LISTEN)?;
    if stream.is_unix && stream.has_server() && is_followed(stream.peer()) {
        let sender = stream.peer();
        note_send(sender.socket.0, stream.last_arrival_bytes());
        // If this hook was held up, the reply may be there already. Its own hook took it for more of the last message.
        if !stream.has_unread() && sender.has_unread() {
            note_arrival(sender.socket.0);
        }
    }
    // If a reader that polls has taken it already, that read stands for the arrival.
    if is_followed(stream) && stream.has_unread() {
        note_arrival(socket);
    }
    Some(())
}

/// A read has returned a length, or an error.
#[inline(always)]
pub fn read(socket: u64, result: i32) -> Option<()> {
    let stream = stream(socket).filter(|_| result >= 0)?;
    if result > 0 {
        if is_followed(stream) {
            note_read(socket);
        }
        return Some(());
    }
    // The end of the data. No other hook tells that a Unix socket has closed.
    close_if_done(stream, closer::CURRENT);
    if stream.is_unix {
        close_if_done(stream.peer(), closer::UNSEEN);
    }
    Some(())
}

#[inline(always)]
fn close_if_done(stream: Stream, closer: u32) {
    if is_followed(stream)
        && stream.is_done(stream.is_accepted())
        && let Some((slot, _)) = connections::existing(stream.socket.0)
    {
        close_connection(slot, closer);
    }
}

/// A send has returned a length, or an error.
#[inline(always)]
pub fn sent(socket: u64, result: i32) {
    if result > 0 && stream(socket).is_some_and(|it| !it.is_unix && is_followed(it)) {
        note_send(socket, result.cast_unsigned());
    }
}

/// An Internet socket is about to enter the state `next`.
#[inline(always)]
pub fn change_state(socket: u64, next: u8) -> Option<()> {
    let stream = stream(socket).filter(|&it| is_followed(it))?;
    if next == state::ESTABLISHED {
        open_connection(socket, met::AT_BIRTH);
    } else if stream.will_be_done(stream.is_accepted(), next) {
        close_connection(connections::existing(socket)?.0, closer::CURRENT);
    }
    Some(())
}

/// Puts the connection down to the current process, if it isn't already.
#[inline(always)]
fn hold(slot: u32, connection: &Connection) {
    // SAFETY: the helpers have no preconditions.
    unsafe {
        if !services::is_held_by(connection, (bpf_get_current_pid_tgid() >> 32) as u32) {
            hold_connection(slot, bpf_get_current_task());
        }
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_arrival(socket: u64) -> u32 {
    let Some(stream) = Stream::of(socket) else {
        return 0;
    };
    let Some((slot, connection)) = connections::find(stream) else {
        count_if_lost(stream);
        return 0;
    };
    let noted = connection.turns.received();
    let received = if stream.is_unix {
        noted.wrapping_add(1)
    } else {
        stream.received()
    };
    if !is_after(received, noted) || connection.turns.is_closed() {
        return 0;
    }
    let now = now();
    let sent = connections::sent(connection, stream, now);
    count_answered(slot, connection, sent);
    let (bytes, queued_bytes) = match stream.is_unix {
        true => (
            stream.last_arrival_bytes(),
            stream.peer().outstanding_bytes(),
        ),
        false => (
            received.wrapping_sub(noted),
            received.wrapping_sub(stream.consumed()),
        ),
    };
    let part = Part {
        time_ns: now,
        bytes,
        queued_bytes,
    };
    // TCP takes a segment's acknowledgement before its data. A Unix peer has all that it has read.
    let is_crossing = match stream.is_unix {
        true => stream.peer().has_unread(),
        false => stream.outstanding_bytes() > 1,
    };
    let began_ns = connection.turns.arrive(part, received, sent, is_crossing);
    if mode().has_log() {
        log_socket(slot, event::SOCKET_ARRIVED.into(), now, began_ns, 0);
    }
    0
}

/// Pacing can put a departure in the future, which the log must not have. Without a log, TCP's stamp spares a reading of the clock.
#[inline(always)]
fn send_time_ns(stream: Stream, bytes: u32) -> u64 {
    match stream.departure_ns(bytes) {
        Some(ns) if mode().has_log() => ns.min(now()),
        Some(ns) => ns,
        None => now(),
    }
}

/// Counts a request that has come to a connection for which there is no slot.
#[inline(always)]
fn count_if_lost(stream: Stream) {
    if let Some(control) = control()
        && control.fresh_connections >= config!(connections).into()
        && stream.is_accepted()
        && stream.has_server()
    {
        increment(&mut control.losses.socket_requests);
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_read(socket: u64) -> u32 {
    let Some(stream) = Stream::of(socket) else {
        return 0;
    };
    let Some((slot, connection)) = connections::find(stream) else {
        return 0;
    };
    let is_arrival_unseen = match stream.is_unix {
        true => !connection.turns.has_unread(),
        false => is_after(stream.consumed(), connection.turns.received()),
    };
    if is_arrival_unseen {
        note_arrival(socket);
    }
    hold(slot, connection);
    let now = now();
    let began_ns = connection.turns.read(now, stream.has_unread());
    if mode().has_log() {
        log_socket(slot, event::SOCKET_READ.into(), now, began_ns, 1);
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_send(socket: u64, bytes: u32) -> u32 {
    let Some(stream) = Stream::of(socket) else {
        return 0;
    };
    let Some((slot, connection)) = connections::find(stream) else {
        return 0;
    };
    hold(slot, connection);
    let turns = &mut connection.turns;
    let (time_ns, count, has_unread) = match stream.is_unix {
        true => (
            now(),
            turns.sent().wrapping_add(1),
            stream.has_unread() && turns.has_unread() && stream.peer().has_unread(),
        ),
        false => (
            send_time_ns(stream, bytes),
            stream.written(),
            is_after(turns.received(), stream.consumed()),
        ),
    };
    let part = Part {
        time_ns,
        bytes,
        queued_bytes: stream.outstanding_bytes().max(bytes),
    };
    if turns.resumes_answer(part) {
        connection.counted_ns = 0;
    }
    let began_ns = turns.send(part, count, has_unread);
    services::note_if_slow(connection, began_ns, time_ns);
    if mode().has_log() {
        log_socket(slot, event::SOCKET_SENT.into(), time_ns, began_ns, 1);
    }
    0
}
