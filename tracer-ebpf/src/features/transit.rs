//! Logs what TCP tells of a connection's time in transit. The analysis divides that time.

use tracer_common::event_log::{Transit, event, transit_flag};
use tracer_common::exchange::BACKLOG_BYTES;

use super::connections;
use super::event_log::write_interruptibly;
use crate::config::{config, mode};
use crate::kernel::stream::Stream;
use crate::kernel::tcp::Tcp;
use crate::maps::{CONNECTIONS, LOGGED_CONNECTIONS, element};

/// A shorter wait is not worth a record, which would shorten the time that the log covers.
const BRIEF_NS: u64 = 200_000;

/// A bit, if it is set.
#[inline(always)]
pub fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

#[inline(always)]
pub fn note_send(slot: u32, now: u64) {
    log_transit(slot, now, 0, 0);
}

/// What this end last sent had been in transit, or waiting for its reply, for `waited_ns`.
#[inline(always)]
pub fn note_arrival(slot: u32, now: u64, waited_ns: u64) {
    log_transit(slot, now, waited_ns, transit_flag::ARRIVAL.into());
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn log_transit(slot: u32, now: u64, waited_ns: u64, flags: u32) -> u32 {
    let (Some(connection), Some(logged)) = (
        element(&CONNECTIONS, slot).filter(|_| mode().has_log()),
        element(&LOGGED_CONNECTIONS, slot),
    ) else {
        return 0;
    };
    let stream = Stream::of_connection(connection);
    let (tcp, flags) = (Tcp(stream.socket), flags as u16);
    let counts = tcp.counts();
    let before = core::mem::replace(&mut logged.counts, counts);
    let is_retransmitted = counts.retransmissions != before.retransmissions;
    let is_out_of_order = counts.out_of_order != before.out_of_order;
    let has_news = is_retransmitted
        || is_out_of_order
        || counts.window_jiffies != before.window_jiffies
        || (flags == 0 && tcp.unsent_bytes() != 0);
    if !has_news && waited_ns < BRIEF_NS {
        return 0;
    }
    let left_ns = connections::left_ns(connection, stream, stream.outgoing());
    let ack_us = left_ns.and_then(|ns| tcp.ack_us(ns));
    let is_ack_late = ack_us.is_some_and(|us| us / 2 > tcp.usual_rtt_us());
    let transit = Transit {
        flags: flags
            | flag(connection.turns.is_accepted(), transit_flag::ACCEPTED)
            | flag(is_retransmitted, transit_flag::RETRANSMITTED)
            | flag(is_out_of_order, transit_flag::OUT_OF_ORDER)
            | flag(tcp.is_holding_back(), transit_flag::NAGLE)
            | flag(tcp.unsent_bytes() >= BACKLOG_BYTES, transit_flag::BACKLOG)
            | flag(is_ack_late, transit_flag::LATE_ACK),
        left_ago_us: left_ns.map_or(u32::MAX, |ns| microseconds(now.saturating_sub(ns))),
        ack_us: ack_us.unwrap_or(u32::MAX),
        least_rtt_us: tcp.least_rtt_us(),
        window_us: between(before.window_jiffies, counts.window_jiffies),
        busy_us: between(before.busy_jiffies, counts.busy_jiffies),
    };
    write_interruptibly(|record| {
        (record.event, record.time_ns) = (event::SOCKET_TRANSIT, now);
        record.set_transit(logged.id, transit);
    });
    0
}

#[inline(always)]
fn microseconds(ns: u64) -> u32 {
    (ns / 1000).min(u32::MAX.into()) as u32
}

/// A send's hook holds no lock, so it can read a sum while TCP is adding to it. That seems to go back.
#[inline(always)]
fn between(earlier_jiffies: u32, later_jiffies: u32) -> u32 {
    let jiffies = later_jiffies.wrapping_sub(earlier_jiffies).cast_signed();
    microseconds(jiffies.max(0) as u64 * u64::from(config!(jiffy_ns)))
}
