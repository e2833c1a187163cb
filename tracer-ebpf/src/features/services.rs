//! The table of services: the totals of the requests that one process answers at one listening address.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use tracer_common::abi::Mode;
use tracer_common::buckets;
use tracer_common::requests::{Connection, Service, no_service};

use crate::atomic::{add, increment, publish, raise, swap};
use crate::config::{config, layout, mode};
use crate::kernel::read::probe_read;
use crate::kernel::site::mix;
use crate::kernel::socket::Socket;
use crate::kernel::task::visible_id;
use crate::maps::{CONNECTIONS, FREE_SERVICES, SERVICE_IDS, SERVICES, control, element};

/// The service with this id, unless the reader has freed it.
#[inline(always)]
pub fn with_id(id: u32) -> Option<&'static mut Service> {
    element(&SERVICES, Service::slot_of(id))
        .filter(|service| id > no_service::NO_ROOM && service.id == id.into())
}

#[inline(always)]
fn id_at(key: u64) -> u32 {
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    unsafe { SERVICE_IDS.get(key) }.map_or(no_service::UNKNOWN, |id| *id)
}

/// The key of the address that a socket listens at, or was accepted at. Exported functions are walked once by the verifier.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn key_of_listener(socket: u64) -> u64 {
    let socket = Socket(socket);
    mix(socket.listening_address().key(), socket.netns().into())
}

/// The id of the service that was last met at a socket's listening address.
#[inline(always)]
pub fn last_at_address(socket: u64) -> u32 {
    id_at(key_of_listener(socket))
}

/// The id of the service of process `pid` at a socket's listening address, or one of `no_service`.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn open_service(socket: u64, pid: u32) -> u32 {
    if pid == 0 {
        return no_service::UNKNOWN;
    }
    let address_key = key_of_listener(socket);
    let key = mix(address_key, pid.into());
    let mut id = id_at(key);
    if id == no_service::UNKNOWN {
        id = add_service(socket, pid, address_key, key);
    }
    if id != no_service::NO_ROOM && with_id(last_at_address(socket)).is_none() {
        let _ = SERVICE_IDS.insert(address_key, id, BPF_ANY.into());
    }
    id
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_service(socket: u64, pid: u32, address_key: u64, key: u64) -> u32 {
    let Ok(Some(slot)) = FREE_SERVICES.pop() else {
        return no_service::NO_ROOM;
    };
    let Some(service) = element(&SERVICES, slot) else {
        return no_service::NO_ROOM;
    };
    let id = Service::id_of(slot, key);
    (service.key, service.address_key) = (key, address_key);
    (service.pid, service.netns) = (pid, Socket(socket).netns());
    Socket(socket).listening_address().write(&mut service.name);
    // Of two CPUs that meet a service at once, the one that gets into the hash wins.
    if SERVICE_IDS.insert(key, id, BPF_NOEXIST.into()).is_err() {
        let _ = FREE_SERVICES.push(slot, 0);
        return id_at(key);
    }
    publish(&mut service.id, id.into());
    let _ = SERVICE_IDS.insert(address_key, id, BPF_ANY.into());
    id
}

/// Whether a connection is already put down to the process with this id in the first pid namespace.
#[inline(always)]
pub fn is_held_by(connection: &Connection, tgid: u32) -> bool {
    connection.tgid == tgid
        && (connection.service <= no_service::NO_ROOM || with_id(connection.service).is_some())
}

/// Puts a connection down to a task's process.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn hold_connection(slot: u32, task: u64) -> u32 {
    if let (Some(connection), Some(control)) = (element(&CONNECTIONS, slot), control()) {
        let leader = probe_read(task, layout!(task_group_leader));
        connection.tgid = probe_read(leader, layout!(task_pid));
        connection.pid = visible_id(leader, control);
        if connection.turns.is_accepted() {
            connection.service = open_service(connection.socket, connection.pid);
        }
    }
    0
}

/// Adds a request to its service's totals. A sweep may get here for the same one as a hook, and only the first counts it.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn count_request(slot: u32, began_ns: u64, queued_ns: u64, ns: u64) -> u32 {
    let (Some(connection), Some(control)) = (element(&CONNECTIONS, slot), control()) else {
        return 0;
    };
    if swap(&mut connection.counted_ns, began_ns) == began_ns {
        return 0;
    }
    let Some(service) = with_id(connection.service) else {
        let is_outside = connection.tgid != 0 && connection.pid == 0;
        if !is_outside {
            increment(&mut control.losses.socket_requests);
        }
        return 0;
    };
    let totals = &mut service.totals[control.requests_epoch as usize & 1];
    if !connection.turns.takes_turns() {
        increment(&mut totals.untimed);
        return 0;
    }
    raise(&mut totals.max_ns, ns);
    add(&mut totals.ns, ns);
    add(&mut totals.queued_ns, queued_ns);
    let bucket = buckets::index_of(ns);
    add(
        &mut totals.buckets[bucket / 2 % (buckets::COUNT / 2)],
        1 << (bucket % 2 * 32),
    );
    0
}

/// Under `run --slow`, asks for a snapshot of a request that has lasted for the threshold.
#[inline(always)]
pub fn note_if_slow(connection: &Connection, began_ns: u64, now: u64) {
    if mode() == Mode::SLOW
        && began_ns != 0
        && now >= began_ns + u64::from(config!(slow_us)) * 1000
        && connection.turns.takes_turns()
        && let Some(service) = with_id(connection.service)
    {
        raise(&mut service.slow_since.inverted, !began_ns);
    }
}
