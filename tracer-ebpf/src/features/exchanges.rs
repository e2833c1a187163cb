//! Gives each connection's arrivals, reads and sends to its state machine, and passes on what that makes of them.
//!
//! Under some mitigations each return costs tens of nanoseconds, so the usual path makes few calls. Each load from a socket
//! takes a branch, so a field is read once. An arrival's functions are side by side, since all that are nested share 512 bytes of stack.

use tracer_common::event_log::event;
use tracer_common::exchange::{Part, Sent, is_after};
use tracer_common::requests::{Connection, Kind, Protocol};

use super::connections::{self, Found, close_connection, closer};
use super::socket_events::{log_arrival, log_touch};
use super::{lookups, services, transit};
use crate::config::mode;
use crate::kernel::context::now;
use crate::kernel::socket::state;
use crate::kernel::stream::Stream;
use crate::kernel::tcp::Tcp;

/// Data, a FIN or a new connection has come to a socket.
#[inline(always)]
pub fn data_ready(stream: Stream) {
    let socket = stream.socket;
    match stream.protocol {
        _ if socket.state() == state::LISTEN => {}
        Protocol::TCP => {
            // The log's events must be in the order of its own clock.
            let now = match mode().has_log() {
                true => now(),
                false => Tcp(socket).clock_ns(),
            };
            note_segment(socket.0, now);
        }
        Protocol::UNIX => {
            if note_message(socket.0) != 0 {
                note_unseen_message(stream.peer().socket.0);
            }
        }
        _ => _ = lookups::note_reply(socket.0),
    }
}

/// On a Unix socket that hook runs in the sender's own call, before it wakes anyone, so it stands for the send too.
///
/// Returns 1 if the hook was held up, and the reply is there already. Its own hook took that for more of the last message.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_message(socket: u64) -> u32 {
    (pass_message(Stream::known(socket, Protocol::UNIX)) == Some(true)).into()
}

#[inline(always)]
fn pass_message(receiver: Stream) -> Option<bool> {
    let sender = Some(receiver.peer()).filter(|peer| peer.socket.0 != 0)?;
    let found = connections::find(sender);
    if found.is_none() && !receiver.has_server() {
        return None;
    }
    let bytes = receiver.last_arrival_bytes();
    let (is_unread, is_senders_unread) = (receiver.has_unread(), sender.has_unread());
    let part = Part {
        time_ns: now(),
        bytes: if is_unread { bytes } else { 0 },
        queued_bytes: sender.outstanding_bytes(),
    };
    if let Some((slot, connection)) = found {
        let count = connection.turns.sent().wrapping_add(1);
        let has_unread = is_senders_unread && is_unread && connection.turns.has_unread();
        send((slot, connection), part, count, has_unread);
    }
    // If a reader that polls has taken it already, that read stands for the arrival.
    if !receiver.has_unread() {
        return Some(sender.has_unread());
    }
    arrive_by_unix(receiver, part, is_senders_unread);
    Some(false)
}

/// A read has returned a length, or an error.
#[inline(always)]
pub fn read(stream: Stream, result: i32) {
    if result > 0 {
        take(stream);
    } else if result == 0 {
        // The end of the data. No other hook tells that a Unix socket has closed.
        close_if_done(stream, closer::CURRENT);
        if stream.is_unix() {
            close_if_done(stream.peer(), closer::UNSEEN);
        }
    }
}

#[inline(always)]
fn close_if_done(stream: Stream, closer: u32) {
    if stream.is_done(stream.is_accepted())
        && let Some((slot, _)) = connections::existing(stream.socket.0)
    {
        close_connection(slot, closer);
    }
}

#[inline(always)]
fn take(stream: Stream) -> Option<()> {
    let (slot, connection) = connections::find(stream)?;
    let (is_arrival_unseen, has_unread) = match stream.protocol {
        Protocol::TCP => {
            let consumed = stream.consumed();
            let is_unseen = is_after(consumed, connection.turns.received());
            (is_unseen, is_after(stream.received(), consumed))
        }
        Protocol::UNIX => (!connection.turns.has_unread(), stream.has_unread()),
        _ => (false, false),
    };
    if is_arrival_unseen && stream.is_tcp() {
        note_segment(stream.socket.0, now());
    } else if is_arrival_unseen {
        note_unseen_message(stream.socket.0);
    }
    services::hold(slot, connection);
    let needs_time = mode().has_log() || connection.turns.is_queued();
    let now = if needs_time { now() } else { 0 };
    let began_ns = connection.turns.read(now, has_unread);
    if mode().has_log() {
        log_touch(slot, event::SOCKET_READ.into(), now, began_ns);
    }
    Some(())
}

/// A send has returned a length, or an error.
#[inline(always)]
pub fn sent(stream: Stream, result: i32) {
    match stream.protocol {
        _ if result <= 0 => {}
        Protocol::TCP => _ = send_by_tcp(stream.socket.0, result.cast_unsigned()),
        Protocol::DNS => _ = lookups::note_question(stream.socket.0),
        _ => {}
    }
}

#[inline(always)]
fn send_by_tcp(socket: u64, bytes: u32) -> Option<()> {
    let stream = Stream::known(socket, Protocol::TCP);
    let (slot, connection) = connections::find(stream)?;
    // With Fast Open, data goes with the SYN.
    if connection.kind == Kind::CONNECT {
        return None;
    }
    let outgoing = stream.outgoing();
    // Pacing can put a departure in the future, which the log must not have. Without a log, TCP's stamp spares a reading of the clock.
    let time_ns = match stream.departure_ns(outgoing, bytes) {
        Some(ns) if mode().has_log() => ns.min(now()),
        Some(ns) => ns,
        None => now(),
    };
    let part = Part {
        time_ns,
        bytes,
        queued_bytes: outgoing.outstanding,
    };
    let has_unread = is_after(connection.turns.received(), stream.consumed());
    send((slot, connection), part, outgoing.written, has_unread);
    if mode().has_log() {
        transit::note_send(slot, time_ns);
    }
    Some(())
}

/// A send has brought the socket's count to `count`.
#[inline(always)]
fn send((slot, connection): Found, mut part: Part, count: u32, has_unread: bool) {
    part.queued_bytes = part.queued_bytes.max(part.bytes);
    if connection.kind == Kind::REQUEST {
        if connection.turns.resumes_answer(part) {
            connection.counted_ns = 0;
        }
    } else if connection.turns.has_turned(count) {
        let sent = connections::noted_sends(connection, part.time_ns);
        services::count_answered(connection, sent);
    }
    services::hold(slot, connection);
    let began_ns = connection.turns.send(part, count, has_unread);
    services::note_if_slow(connection, began_ns, part.time_ns);
    if mode().has_log() {
        log_touch(slot, event::SOCKET_SENT.into(), part.time_ns, began_ns);
    }
}

/// For an arrival at a Unix socket that its own hook didn't see.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_unseen_message(socket: u64) -> u32 {
    let (stream, now) = (Stream::known(socket, Protocol::UNIX), now());
    let (peer, bytes) = (stream.peer(), stream.last_arrival_bytes());
    let part = Part {
        time_ns: now,
        bytes: if stream.has_unread() { bytes } else { 0 },
        queued_bytes: peer.outstanding_bytes(),
    };
    arrive_by_unix(stream, part, peer.has_unread());
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn note_segment(socket: u64, now: u64) -> u32 {
    arrive_by_tcp(socket, now);
    0
}

#[inline(always)]
fn arrive_by_tcp(socket: u64, now: u64) -> Option<()> {
    let stream = Stream::known(socket, Protocol::TCP);
    let Some((slot, connection)) = connections::find(stream) else {
        // A FIN comes this way too.
        return stream.has_unread().then(connections::count_if_full);
    };
    let (noted, received) = (connection.turns.received(), stream.received());
    if !is_after(received, noted) || connection.turns.is_closed() {
        return None;
    }
    let outgoing = stream.outgoing();
    let sent = connections::sent_by_tcp(connection, stream, outgoing, now);
    let part = Part {
        time_ns: now,
        bytes: received.wrapping_sub(noted),
        queued_bytes: received.wrapping_sub(stream.consumed()),
    };
    // A server's time in transit ends when its answer has left, and a client's when the reply is here.
    let is_served = connection.kind == Kind::REQUEST;
    let waited_ns = match connection.turns.has_turned(sent.count) {
        true if is_served => sent.left_ns.saturating_sub(connection.turns.spoke_ns()),
        true => now.saturating_sub(connection.turns.spoke_ns()),
        false => 0,
    };
    // TCP takes a segment's acknowledgement before its data.
    let began_ns = arrive(connection, part, received, sent, outgoing.outstanding > 1);
    services::count_retransmissions(connection);
    if mode().has_log() {
        log_arrival(
            slot,
            now,
            began_ns,
            if is_served { sent.count } else { noted },
        );
        transit::note_arrival(slot, now, waited_ns);
    }
    Some(())
}

/// The peer has all that it has read, so it spoke out of turn if it `has_unread`.
#[inline(always)]
fn arrive_by_unix(stream: Stream, part: Part, has_unread: bool) -> Option<()> {
    let Some((slot, connection)) = connections::find(stream) else {
        return stream.has_server().then(connections::count_if_full);
    };
    if connection.turns.is_closed() {
        return None;
    }
    let received = connection.turns.received().wrapping_add(1);
    let sent = connections::noted_sends(connection, part.time_ns);
    let began_ns = arrive(connection, part, received, sent, has_unread);
    if mode().has_log() {
        log_arrival(slot, part.time_ns, began_ns, 0);
    }
    Some(())
}

#[inline(always)]
fn arrive(
    connection: &mut Connection,
    part: Part,
    received: u32,
    sent: Sent,
    is_crossing: bool,
) -> u64 {
    if connection.turns.has_turned(sent.count) {
        services::count_answered(connection, sent);
    }
    connection.turns.arrive(part, received, sent, is_crossing)
}
