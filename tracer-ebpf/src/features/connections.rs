//! The table of connections. A hint by the socket's address finds a slot, the address confirms it, and a hash settles a miss.
//!
//! A closed socket keeps its slot until a cut. The kernel soon gives its address to a new socket, which takes
//! the slot over, so even a connection for each request seldom writes to the hash.

use aya_ebpf::bindings::BPF_NOEXIST;
use tracer_common::abi::NO_SLOT;
use tracer_common::event_log::event;
use tracer_common::exchange::Sent;
use tracer_common::requests::{Connection, no_service};

use super::objects::{Keyed, key_of_socket};
use super::services::{self, count_request};
use super::socket_events::log_socket;
use crate::atomic::increment;
use crate::config::{config, mode};
use crate::kernel::context::now;
use crate::kernel::site::mix;
use crate::kernel::socket::state;
use crate::kernel::stream::Stream;
use crate::maps::{
    CONNECTION_HINTS, CONNECTION_SLOTS, CONNECTIONS, FREE_CONNECTIONS, control, element,
};

/// How a socket that may have no slot was met.
pub mod met {
    /// TCP is about to call it established.
    pub const AT_BIRTH: u32 = 0;
    pub const AT_EVENT: u32 = 1;
    pub const BY_SCAN: u32 = 2;
}

/// Who ends a connection.
pub mod closer {
    /// Its socket may have been freed since.
    pub const UNSEEN: u32 = 0;
    /// The current thread, or an interrupt of it.
    pub const CURRENT: u32 = 1;
}

/// A slot, with its number.
pub type Found = (u32, &'static mut Connection);

/// Clients' ends are followed only for the event log.
#[inline(always)]
pub fn is_followed(stream: Stream) -> bool {
    mode().has_log() || stream.is_accepted()
}

#[inline(always)]
pub fn at(slot: u32) -> Option<&'static mut Connection> {
    element(&CONNECTIONS, slot)
}

/// Two hints share an element, since an array's elements are 8 bytes apart.
#[inline(always)]
fn hint(socket: u64) -> Option<&'static mut u32> {
    let hash = mix(0, socket) as u32;
    let pair = element(
        &CONNECTION_HINTS,
        (hash >> 1) & (config!(connection_hints) - 1),
    )?;
    // SAFETY: the index is 0 or 1. An `if` would have the verifier walk what follows twice.
    Some(unsafe { pair.get_unchecked_mut(hash as usize & 1) })
}

#[inline(always)]
fn slot_of(socket: u64) -> u32 {
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    unsafe { CONNECTION_SLOTS.get(socket) }.map_or(NO_SLOT, |slot| *slot)
}

/// Whether a slot is of this very socket, and not of an earlier one at its address.
#[inline(always)]
fn is_own(connection: &Connection, stream: Stream) -> bool {
    let identity = stream.identity(stream.is_accepted());
    // The hook at its birth was missed, or a sweep took it for the socket before it.
    let is_reborn = || {
        connection.turns.is_closed()
            && stream.socket.state() == state::ESTABLISHED
            && !stream.is_done(stream.is_accepted())
    };
    connection.socket == stream.socket.0
        && (identity == connection.identity || identity == 0)
        && !is_reborn()
}

/// A socket's slot. One that has none is given one, if it is a connection and there is room.
#[inline(always)]
pub fn find(stream: Stream) -> Option<Found> {
    let mut slot = *hint(stream.socket.0)?;
    if !at(slot).is_some_and(|connection| is_own(connection, stream)) {
        slot = open_connection(stream.socket.0, met::AT_EVENT);
    }
    Some((slot, at(slot)?))
}

/// The slot at a socket's address, if there is one.
#[inline(always)]
pub fn existing(socket: u64) -> Option<Found> {
    let mut slot = *hint(socket)?;
    if at(slot).is_none_or(|connection| connection.socket != socket) {
        slot = slot_of(socket);
    }
    Some((
        slot,
        at(slot).filter(|connection| connection.socket == socket)?,
    ))
}

/// Returns a socket's slot, or `NO_SLOT`. It is exported so that the verifier walks it once.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn open_connection(socket: u64, met: u32) -> u32 {
    open(socket, met).unwrap_or(NO_SLOT)
}

#[inline(always)]
fn open(socket: u64, met: u32) -> Option<u32> {
    let stream = Stream::of(socket)
        .filter(|&it| config!(connections) != 0 && is_followed(it) && it.has_server())?;
    let known = existing(socket);
    if let Some((slot, connection)) = &known {
        *hint(socket)? = *slot;
        if met != met::AT_BIRTH && is_own(connection, stream) {
            return Some(*slot);
        }
    }
    let is_connected = matches!(
        stream.socket.state(),
        state::ESTABLISHED | state::CLOSE_WAIT | state::FIN_WAIT1 | state::FIN_WAIT2
    );
    if (met != met::AT_BIRTH && !is_connected) || stream.identity(stream.is_accepted()) == 0 {
        return None;
    }
    if let Some((slot, _)) = known {
        // No hook sees a Unix socket close, so its last answer may not have been counted.
        close_connection(slot, closer::UNSEEN);
        fill_connection(slot, socket, met);
        return Some(slot);
    }
    let slot = allocate()?;
    fill_connection(slot, socket, met);
    // Of two CPUs that meet a socket at once, the one that gets into the hash wins.
    if CONNECTION_SLOTS
        .insert(socket, slot, BPF_NOEXIST.into())
        .is_err()
    {
        release(slot, at(slot)?);
        let found = existing(socket).map(|(slot, _)| slot);
        if found.is_none() {
            // Without a fetching add, two sockets can be given one fresh slot. This one lost it.
            let _ = CONNECTION_SLOTS.remove(socket);
        }
        return found;
    }
    *hint(socket)? = slot;
    Some(slot)
}

#[inline(always)]
fn allocate() -> Option<u32> {
    if let Ok(Some(slot)) = FREE_CONNECTIONS.pop() {
        return Some(slot);
    }
    let fresh = &mut control()?.fresh_connections;
    (*fresh < config!(connections).into())
        .then(|| increment(fresh) as u32)
        .filter(|&slot| slot < config!(connections))
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn fill_connection(slot: u32, socket: u64, met: u32) -> u32 {
    let (Some(connection), Some(stream)) = (at(slot), Stream::of(socket)) else {
        return 0;
    };
    let is_accepted = stream.is_accepted();
    // This comes first, so that a sweep doesn't close the new socket for the old one.
    connection.identity = stream.identity(is_accepted);
    core::hint::black_box(&mut *connection);
    let turns = &mut connection.turns;
    // A Unix socket has no hook at its birth, so its first event stands for that.
    let is_new = met == met::AT_BIRTH || (stream.is_unix && met == met::AT_EVENT);
    match stream.is_unix {
        true => turns.reset(is_accepted, is_new, 0, 0),
        false => turns.reset(is_accepted, is_new, stream.written(), stream.received()),
    }
    if met != met::AT_BIRTH && stream.is_done(is_accepted) {
        turns.close();
    } else if !(stream.is_unix && is_new) {
        let began_ns = stream.unanswered_since_ns(is_accepted, now());
        if began_ns != 0 {
            turns.find_open(began_ns, stream.has_unread());
        }
    }
    (connection.service, connection.tgid, connection.pid) = (no_service::UNKNOWN, 0, 0);
    connection.counted_ns = 0;
    if mode().has_log() {
        connection.id = stream.connection_id(is_accepted);
        connection.address = Keyed(key_of_socket(socket)).key();
    }
    connection.socket = socket;
    0
}

/// How much a socket has sent, also in a send whose hook has yet to run. A Unix socket has no count of its own.
#[inline(always)]
pub fn sent(connection: &Connection, stream: Stream, now: u64) -> Sent {
    let noted = connection.turns.sent();
    let count = if stream.is_unix {
        noted
    } else {
        stream.written()
    };
    let time_ns = if count == noted {
        now
    } else {
        stream.departure_ns(0).map_or(now, |ns| ns.min(now))
    };
    Sent { count, time_ns }
}

/// Counts the request that has been answered, if there is one and it has not been counted.
#[inline(always)]
pub fn count_answered(slot: u32, connection: &Connection, sent: Sent) {
    let answered = connection.turns.answered(sent);
    if answered.began_ns != 0 && answered.began_ns != connection.counted_ns {
        count_request(slot, answered.began_ns, answered.queued_ns, answered.ns);
    }
}

/// Ends a connection. An exchange that has no answer is abandoned.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn close_connection(slot: u32, closer: u32) -> u32 {
    let Some(connection) = at(slot).filter(|it| !it.turns.is_closed()) else {
        return 0;
    };
    let now = now();
    let sent = match closer {
        closer::UNSEEN => Sent {
            count: connection.turns.sent(),
            time_ns: now,
        },
        _ => sent(connection, Stream::of_connection(connection), now),
    };
    count_answered(slot, connection, sent);
    let began_ns = connection.turns.began_ns();
    if connection.turns.is_open() && closer != closer::UNSEEN {
        services::note_if_slow(connection, began_ns, now);
    }
    connection.turns.close();
    if mode().has_log() {
        log_socket(slot, event::SOCKET_CLOSED.into(), now, began_ns, closer);
    }
    0
}

/// Frees the slot of a socket that has closed.
#[inline(always)]
pub fn free(slot: u32, connection: &mut Connection) {
    if slot_of(connection.socket) == slot {
        let _ = CONNECTION_SLOTS.remove(connection.socket);
    }
    release(slot, connection);
}

#[inline(always)]
fn release(slot: u32, connection: &mut Connection) {
    connection.socket = 0;
    let _ = FREE_CONNECTIONS.push(slot, 0);
}
