//! Judges a side that speaks twice in a row, or out of turn: it may be one long message, or a sign that the connection doesn't take turns.

use super::{BACKLOG_BYTES, PAUSE_NS, Part, Turns};

/// Parts that are closer than this are one message, written in pieces.
pub(super) const GAP_NS: u64 = 1_000_000;
/// A TLS alert, or the acknowledgement of a subscription, is no longer than this.
const TINY_BYTES: u32 = 64;
/// A part of this size may be one full segment of many.
const SEGMENT_BYTES: u32 = 1200;
/// In TLS 1.3 the server sends its tickets while the first request is on its way, in the second or third exchange.
const HANDSHAKE_EXCHANGES: u8 = 3;
/// After this many small parts with gaps between them, an answer is a subscription, and a request a one-way stream.
const MAX_ANSWER_MESSAGES: u8 = 16;
const MAX_REQUEST_MESSAGES: u8 = 128;
/// A connection stops taking turns at its second sign of that within this many exchanges.
const STRIKE_EXCHANGES: u8 = 255;

impl Turns {
    /// Whether sending this would take up an answer that had seemed whole. It is then a request of its own to count.
    ///
    /// That is a slow first answer, after TLS's tickets.
    #[inline(always)]
    pub fn resumes_answer(&self, part: Part) -> bool {
        (2..=HANDSHAKE_EXCHANGES).contains(&self.exchanges)
            && self.answers != 0
            && self.is_settled(part.time_ns)
            && !(self.was_tiny.get() || part.bytes <= TINY_BYTES)
            && !(self.has_pushed.get() || self.was_backed_up.get())
            && self.strike_left == 0
    }

    /// The client speaks again with no answer: more of a body, or another message.
    #[inline(always)]
    pub(super) fn ask_again(&mut self, part: Part) {
        let gap_ns = part.time_ns.saturating_sub(self.asked_ns);
        (self.asked_ns, self.asks) = (part.time_ns, self.asks.saturating_add(1));
        // A server that has not read the last part may be hung, and that must not be excused.
        let is_ignored = self.is_accepted() && self.has_unread();
        if gap_ns >= GAP_NS && part.bytes < SEGMENT_BYTES && !is_ignored {
            self.count_message(MAX_REQUEST_MESSAGES);
            if gap_ns >= PAUSE_NS {
                self.strike();
            }
        }
    }

    /// The server speaks. Returns when the exchange that it answers began, or 0.
    #[inline(always)]
    pub(super) fn answer(&mut self, part: Part, is_first: bool) -> u64 {
        let is_backed_up = part.queued_bytes >= BACKLOG_BYTES;
        if is_first {
            self.messages = 0;
        } else if self.server_spoke_ns != 0 && !self.is_left_unread.get() {
            self.answer_again(part, is_backed_up);
        }
        self.server_spoke_ns = part.time_ns;
        self.was_tiny.set(part.bytes <= TINY_BYTES);
        self.was_backed_up.set(is_backed_up);
        if self.has_pushed.get() {
            return 0;
        }
        (self.answered_ns, self.answers) = (part.time_ns, self.answers.saturating_add(1));
        self.began_ns
    }

    /// The server speaks again: more of its answer, the answer to an earlier request, or something unasked.
    #[inline(always)]
    fn answer_again(&mut self, part: Part, is_backed_up: bool) {
        let gap_ns = part.time_ns.saturating_sub(self.server_spoke_ns);
        let was_held_back = (is_backed_up || self.was_backed_up.get()) && part.bytes > TINY_BYTES;
        if gap_ns < GAP_NS || was_held_back {
            return;
        }
        if part.bytes < SEGMENT_BYTES {
            self.count_message(MAX_ANSWER_MESSAGES);
        } else if gap_ns < PAUSE_NS && !self.is_accepted() {
            // The network spaces the segments of one send.
            return;
        }
        if gap_ns >= PAUSE_NS {
            let is_push = !self.resumes_answer(part);
            self.has_pushed.set(is_push);
            self.strike();
        } else if self.is_owed.get() && self.answers >= self.asks && self.is_past_handshake() {
            // One exchange had a request too many, and this one an answer too many: they are multiplexed.
            self.is_owed.set(false);
            self.strike();
        }
    }

    #[inline(always)]
    fn count_message(&mut self, limit: u8) {
        self.messages = self.messages.saturating_add(1);
        if self.messages >= limit {
            self.is_out_of_turn.set(true);
        }
    }

    /// Both sides have spoken at once.
    #[inline(always)]
    pub(super) fn cross(&mut self) {
        if self.is_past_handshake() && !self.has_crossed.get() {
            self.has_crossed.set(true);
            self.strike();
        }
    }

    #[inline(always)]
    fn is_past_handshake(&self) -> bool {
        self.exchanges > HANDSHAKE_EXCHANGES
    }

    /// Notes a sign that it doesn't take turns. One alone may be an early error, or the goodbye of a TLS server.
    #[inline(always)]
    fn strike(&mut self) {
        if self.strike_left != 0 {
            self.is_out_of_turn.set(true);
        }
        self.strike_left = STRIKE_EXCHANGES;
    }
}
