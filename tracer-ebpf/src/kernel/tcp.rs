//! Reads what TCP knows of the way to its peer.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use tracer_common::requests::{LEAST_TIMEOUT_NS, TcpCounts};

use super::socket::Socket;
use crate::config::layout;

/// Values of the kernel's `tcp_chrono`. Their sums are kept in this order.
const BUSY: u32 = 1;
const WINDOW_LIMITED: u32 = 2;
/// In `nonagle`, with no cork.
const NO_DELAY: u32 = 1;

/// A `struct tcp_sock`.
#[derive(Clone, Copy)]
pub struct Tcp(pub Socket);

impl Tcp {
    #[inline(always)]
    fn count(self, offset: u32) -> u32 {
        self.0.read(offset)
    }

    /// Whether two bits, of which `low` is the mask of the first, have a value.
    #[inline(always)]
    fn has_bits(self, (offset, low): (u32, u32), value: u32) -> bool {
        u32::from(self.0.read::<u8>(offset)) & (3 * low) == value * low
    }

    /// While a segment is being received, this is when it came. That spares a reading of the clock.
    #[inline(always)]
    pub fn clock_ns(self) -> u64 {
        self.0.read(layout!(sockets.tcp_clock))
    }

    #[inline(always)]
    pub fn retransmissions(self) -> u32 {
        self.count(layout!(sockets.tcp_retransmissions))
    }

    #[inline(always)]
    pub fn counts(self) -> TcpCounts {
        TcpCounts {
            retransmissions: self.retransmissions(),
            out_of_order: self.count(layout!(sockets.tcp_out_of_order)),
            window_jiffies: self.jiffies_in(WINDOW_LIMITED),
            busy_jiffies: self.jiffies_in(BUSY),
        }
    }

    #[inline(always)]
    fn jiffies_in(self, limit: u32) -> u32 {
        let sum = self.count(layout!(sockets.tcp_limit_sums).wrapping_add(4 * (limit - 1)));
        let present = (
            layout!(sockets.tcp_limit.offset),
            layout!(sockets.tcp_limit.mask),
        );
        if !self.has_bits(present, limit) {
            return sum;
        }
        // SAFETY: the helper has no preconditions.
        let now = unsafe { bpf_jiffies64() } as u32;
        sum.wrapping_add(now.wrapping_sub(self.count(layout!(sockets.tcp_limit_since))))
    }

    #[inline(always)]
    pub fn unsent_bytes(self) -> u32 {
        (self.count(layout!(sockets.tcp_written)))
            .wrapping_sub(self.count(layout!(sockets.tcp_transmitted)))
    }

    /// Whether it is keeping a part of a segment back, in the hope of more.
    #[inline(always)]
    pub fn is_holding_back(self) -> bool {
        let options = (
            layout!(sockets.tcp_no_delay.offset),
            layout!(sockets.tcp_no_delay.mask),
        );
        (1..self.count(layout!(sockets.tcp_segment_size))).contains(&self.unsent_bytes())
            && !self.has_bits(options, NO_DELAY)
    }

    #[inline(always)]
    pub fn is_retransmitting(self) -> bool {
        self.0.read::<u8>(layout!(sockets.tcp_timeouts)) != 0
    }

    #[inline(always)]
    pub fn is_window_closed(self) -> bool {
        let window = self.count(layout!(sockets.tcp_peers_window));
        window < (self.unsent_bytes()).min(self.count(layout!(sockets.tcp_segment_size)))
    }

    #[inline(always)]
    pub fn least_rtt_us(self) -> u32 {
        self.count(layout!(sockets.tcp_least_rtt_us))
    }

    /// The kernel keeps it in eighths.
    #[inline(always)]
    pub fn usual_rtt_us(self) -> u32 {
        self.count(layout!(sockets.tcp_smoothed_rtt)) / 8
    }

    /// Whether what was given to it at `sent_ns` seems to have left at `left_ns` only for the second time, because an
    /// acknowledgement was lost. TCP then doesn't time that segment, or the peer tells of a duplicate.
    #[inline(always)]
    pub fn was_resent_needlessly(self, sent_ns: u64, left_ns: u64) -> bool {
        if left_ns < sent_ns + LEAST_TIMEOUT_NS {
            return false;
        }
        let (all, duplicates) = (
            self.retransmissions(),
            self.count(layout!(sockets.tcp_duplicates)),
        );
        all != 0 && (duplicates > all / 2 || self.ack_us(left_ns).is_none())
    }

    /// How long the acknowledgement took of the segment that left at `left_ns`. TCP keeps that only with SACK on.
    #[inline(always)]
    pub fn ack_us(self, left_ns: u64) -> Option<u32> {
        (self.0.read::<u64>(layout!(sockets.tcp_acked_sent_us)) * 1000 == left_ns)
            .then(|| self.count(layout!(sockets.tcp_ack_us)))
    }
}
