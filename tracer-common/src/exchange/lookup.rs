//! A DNS lookup over UDP. It asks a few questions at once, and is over when each has its reply.
//!
//! `sent` and `received` count datagrams. A lookup is open while the first is ahead.

use super::signs::GAP_NS;
use super::{PAUSE_NS, Turns, is_after};

/// A socket with more questions in one lookup is shared by several, whose replies can't be told apart.
const MAX_QUESTIONS: u8 = 4;

impl Turns {
    /// A question has been sent. Returns whether it repeats one that got no reply.
    #[inline(always)]
    pub fn ask_resolver(&mut self, now: u64) -> bool {
        let is_open = is_after(self.sent, self.received);
        let is_repeat = is_open && now >= self.asked_ns + PAUSE_NS;
        // A reply too many may have beaten this hook, if it has only just come. Otherwise it was a duplicate.
        if is_repeat || (!is_open && now >= self.server_spoke_ns + GAP_NS) {
            self.sent = self.received;
        }
        if !is_open {
            self.begin(now);
            self.answered_ns = now;
        } else if is_repeat {
            self.asks = 1;
        } else {
            self.asks = self.asks.saturating_add(1);
        }
        if self.asks > MAX_QUESTIONS {
            self.is_out_of_turn.set(true);
        }
        (self.sent, self.asked_ns) = (self.sent.wrapping_add(1), now);
        self.note_replies();
        is_repeat
    }

    /// A reply has come. Returns when its lookup began, or 0 if none was waiting for it.
    #[inline(always)]
    pub fn hear_resolver(&mut self, now: u64) -> u64 {
        let is_awaited = is_after(self.sent, self.received);
        if is_awaited {
            self.answered_ns = now;
        }
        (self.received, self.server_spoke_ns) = (self.received.wrapping_add(1), now);
        self.note_replies();
        if is_awaited { self.began_ns } else { 0 }
    }

    /// Gives the turn to the side that a stream in the same state would.
    #[inline(always)]
    fn note_replies(&mut self) {
        let is_open = is_after(self.sent, self.received);
        self.sent_at_arrival = self.sent.wrapping_sub(is_open.into());
        self.answers = (!is_open).into();
    }
}
