//! Turns the log's records into events.

use tracer_common::event_log::{Record, event};

use crate::model::event::{Event, Wait, Waker, Wakeup};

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
        event::WOKEN_BY_KERNEL_THREAD => waking(Waker::KernelThread),
        event::WOKEN_BY_TIMER => waking(Waker::Timer),
        event::WOKEN_BY_INTERRUPT => waking(Waker::Interrupt),
        event::BIRTH => Event::Birth {
            tid,
            creator: other,
            cpu: record.ns as u32,
        },
        event::MIGRATION => Event::Migration { tid, cpu: other },
        _ => Event::Found {
            tid,
            cpu: other,
            wait: wait(),
            since_ns: record.ns,
        },
    }
}
