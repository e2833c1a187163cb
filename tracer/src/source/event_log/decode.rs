//! Turns the log's records into events.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use tracer_common::event_log::{DiskRequest, IDLE, Record, event, socket_flag, stage};

use crate::model::event::{
    DiskId, Event, Maker, SocketEvent, SocketStep, Stage, Wait, Waker, Wakeup,
};

const PF_WQ_WORKER: u32 = 0x20;
const PF_KTHREAD: u32 = 0x20_0000;
const REQ_OP_BITS: u32 = 0xff;
const REQ_OP_READ: u32 = 0;
const REQ_OP_WRITE: u32 = 1;
const REQ_OP_FLUSH: u32 = 2;
const REQ_SYNC: u32 = 1 << 11;

#[inline(always)]
pub fn decode(record: &Record, cpu: u32) -> Event {
    let (tid, other) = (record.tid, record.other);
    let wait = || Wait {
        state: record.state(),
        call: record.call,
        object: record.object,
        site: record.site,
        key: record.key,
    };
    let waking = |waker| Event::Waking {
        tid,
        wakeup: Wakeup {
            waker,
            socket: record.object,
            key: record.key,
            sent_ns: record.ns,
        },
    };
    match record.event {
        event::SWITCH => Event::Switch {
            cpu,
            prev: tid,
            wait: wait(),
            next: other,
            throttled_ns: record.ns,
        },
        event::WOKEN_BY_THREAD => waking(Waker::Thread(other)),
        event::WOKEN_BY_KERNEL_THREAD => waking(Waker::KernelThread(other)),
        event::WOKEN_BY_TIMER => waking(Waker::Timer),
        event::WOKEN_BY_INTERRUPT => waking(Waker::Interrupt),
        event::WOKEN_TO_DIE => waking(Waker::Kill),
        event::BIRTH => Event::Birth {
            tid,
            creator: other,
            cpu: record.ns as u32,
        },
        event::MIGRATION => Event::Migration { tid, cpu: other },
        event::STALLED => Event::Stalled { tid, ns: record.ns },
        event::SOCKET_ARRIVED => socket(record, SocketStep::Arrived),
        event::SOCKET_READ => socket(record, SocketStep::Read),
        event::SOCKET_SENT => socket(record, SocketStep::Sent),
        event::SOCKET_CLOSED => socket(record, SocketStep::Closed),
        event::SOCKET_FOUND => socket(record, SocketStep::Found),
        _ => Event::Found {
            tid,
            cpu: other,
            wait: wait(),
            since_ns: record.ns,
        },
    }
}

fn socket(record: &Record, step: SocketStep) -> Event {
    // The hooks' id would give away a connection's sequence numbers to whoever has a capture.
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let (connection, flags) = record.socket();
    Event::Socket(SocketEvent {
        step,
        tid: record.tid,
        connection: SECRET.hash_one(connection) | 1,
        is_accepted: flags & socket_flag::ACCEPTED != 0,
        address: record.key,
        began_ns: record.ns,
        takes_turns: flags & socket_flag::TAKES_TURNS != 0,
        is_unread: flags & socket_flag::UNREAD != 0,
        is_listen_queue: flags & socket_flag::LISTEN_QUEUE != 0,
    })
}

/// The key of the name of the cgroup with this id. Small numbers are those of disks.
pub fn cgroup_key(id: u64) -> u64 {
    id.wrapping_neg()
}

pub fn request(request: &DiskRequest, disk: DiskId) -> Event {
    Event::Request {
        disk,
        id: request.id,
        stage: match request.stage {
            stage::QUEUED => Stage::Queued,
            stage::ISSUED => Stage::Issued,
            stage::REFUSED => Stage::Refused,
            _ => Stage::Done,
        },
        bytes: request.bytes,
        is_read: request.flags & REQ_OP_BITS == REQ_OP_READ,
        maker: maker(request),
    }
}

/// A kernel thread is named only for work that nobody waits for. The rest, such as a journal's commit, may be the victim's own.
fn maker(request: &DiskRequest) -> Option<Maker> {
    let (operation, is_awaited) = (request.flags & REQ_OP_BITS, request.flags & REQ_SYNC != 0);
    let (is_write, is_worker) = (
        operation == REQ_OP_WRITE,
        request.task_flags & PF_WQ_WORKER != 0,
    );
    match request.tid {
        IDLE => None,
        _ if operation == REQ_OP_FLUSH => None,
        tid if request.task_flags & PF_KTHREAD == 0 => Some(Maker::Thread(tid)),
        _ if is_write && (request.cgroup != 0 || (is_worker && !is_awaited)) => {
            Some(Maker::Writeback(cgroup_key(request.cgroup)))
        }
        _ if is_worker || is_awaited => None,
        tid => Some(Maker::Thread(tid)),
    }
}
