//! Writes what happens on a connection to the event log.

use tracer_common::abi::NO_SLOT;
use tracer_common::event_log::{Found, IDLE, Record, event, socket_flag};
use tracer_common::requests::Connection;
use tracer_common::stacks::kind;

use super::event_log::{send, tid, write_interruptibly};
use super::objects::{self, Keyed, key_of_socket};
use super::waker::is_in_interrupt;
use crate::config::mode;
use crate::kernel::stream::Stream;
use crate::kernel::task::Task;
use crate::maps::{CONNECTIONS, element};
use crate::slot::Thread;

#[inline(always)]
fn flag(is_set: bool, flag: u8) -> u8 {
    if is_set { flag } else { 0 }
}

#[inline(always)]
fn flags(connection: &Connection, event: u8) -> u8 {
    let (turns, stream) = (&connection.turns, Stream::of_connection(connection));
    let may_be_queued = event == event::SOCKET_ARRIVED || event == event::SOCKET_FOUND;
    flag(turns.is_accepted(), socket_flag::ACCEPTED)
        | flag(turns.takes_turns(), socket_flag::TAKES_TURNS)
        | flag(
            may_be_queued && stream.is_unheld(),
            socket_flag::LISTEN_QUEUE,
        )
}

/// The reader forgets names now and then. A closed socket no longer has its address.
#[inline(always)]
fn name_address(connection: &Connection) {
    if !objects::is_announced(connection.address) && !connection.turns.is_closed() {
        key_of_socket(connection.socket);
    }
}

/// The thread that is running, or `IDLE` in an interrupt.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn current_tid(may_be_interrupt: u32) -> u32 {
    if !mode().has_log() || (may_be_interrupt != 0 && is_in_interrupt()) {
        return IDLE;
    }
    let task = Task::current();
    let slot = Thread::current(task).map_or(NO_SLOT, |thread| thread.slot);
    tid(Thread { task, slot })
}

/// Logs an event of the connection in `slot`. Unless `has_thread` is 0, it is the current thread's doing.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn log_socket(
    slot: u32,
    event: u32,
    time_ns: u64,
    began_ns: u64,
    has_thread: u32,
) -> u32 {
    let Some(connection) = element(&CONNECTIONS, slot).filter(|_| mode().has_log()) else {
        return 0;
    };
    let event = event as u8;
    name_address(connection);
    let tid = match has_thread {
        0 => IDLE,
        _ => current_tid((event == event::SOCKET_CLOSED).into()),
    };
    let flags = flags(connection, event);
    write_interruptibly(|record| {
        (record.event, record.time_ns, record.tid) = (event, time_ns, tid);
        (record.ns, record.key) = (began_ns, connection.address);
        record.set_socket(connection.id, flags);
    });
    0
}

#[inline(always)]
fn send_found(pid: u32, time_ns: u64, fill: impl FnOnce(&mut Record)) {
    send(|Found { kind, record }| {
        (*kind, record.event) = (kind::STATE, event::SOCKET_FOUND);
        (record.time_ns, record.tid) = (time_ns, pid);
        fill(record);
    });
}

/// Tells of an exchange that was still open after `now`. There may be more than the log holds, so it goes by the ring of samples.
#[inline(always)]
pub fn found_open(connection: &Connection, pid: u32, now: u64) {
    name_address(connection);
    let is_unread = Stream::of_connection(connection).has_unread();
    let flags = flags(connection, event::SOCKET_FOUND) | flag(is_unread, socket_flag::UNREAD);
    send_found(pid, now, |record| {
        (record.ns, record.key) = (connection.turns.began_ns(), connection.address);
        record.set_socket(connection.id, flags);
    });
}

#[inline(always)]
pub fn found_listener(socket: u64, pid: u32, now: u64) {
    let address = Keyed(key_of_socket(socket)).key();
    send_found(pid, now, |record| {
        (record.ns, record.key) = (0, address);
        record.set_socket(1, socket_flag::ACCEPTED | socket_flag::TAKES_TURNS);
    });
}
