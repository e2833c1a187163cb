//! Cuts one end of a connection into *exchanges*, from the order of its arrivals, reads and sends alone.
//!
//! On an accepted socket an exchange is a request: from its first byte's arrival to its answer's last send.
//! On a connected socket it is a call: from its first unanswered send to the reply.
//!
//! A send's hook runs after the send, so the peer's next words can arrive before it, or beside it on another CPU.
//! There is no lock to take. So whose turn it is follows from two counts, each with one writer: how much had been
//! sent at the last send's hook, and how much at the last arrival.

use bytemuck::{Pod, Zeroable};

/// A side that speaks again after this long a silence has begun something new. Heartbeats come once a second at most.
pub const PAUSE_NS: u64 = 900_000_000;
/// Parts that are closer than this are one message, written in pieces.
const GAP_NS: u64 = 1_000_000;
/// A TLS alert, or the acknowledgement of a subscription, is no longer than this.
const TINY_BYTES: u32 = 64;
/// A part of this size may be one full segment of many.
const SEGMENT_BYTES: u32 = 1200;
/// With this much queued, a pause is the receiver's doing.
const BACKLOG_BYTES: u32 = 32 << 10;
/// In TLS 1.3 the server sends its tickets while the first request is on its way, in the second or third exchange.
const HANDSHAKE_EXCHANGES: u8 = 3;
/// After this many small parts with gaps between them, an answer is a subscription, and a request a one-way stream.
const MAX_ANSWER_MESSAGES: u8 = 16;
const MAX_REQUEST_MESSAGES: u8 = 128;
/// A connection stops taking turns at its second sign of that within this many exchanges.
const STRIKE_EXCHANGES: u8 = 255;

/// Some data that was sent, or that arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Part {
    pub time_ns: u64,
    pub bytes: u32,
    /// How much is waiting for the receiver, this included.
    pub queued_bytes: u32,
}

/// How much an end has sent, and when it last did. A count may be of bytes or of messages, and may wrap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub count: u32,
    pub time_ns: u64,
}

/// A request that has been answered. `began_ns` is 0 if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Answered {
    pub began_ns: u64,
    pub queued_ns: u64,
    pub ns: u64,
}

/// Whether one wrapping count is past another.
#[inline(always)]
pub fn is_after(count: u32, other: u32) -> bool {
    count.wrapping_sub(other).cast_signed() > 0
}

/// A `bool` for which any byte is valid.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
struct Flag(u8);

impl Flag {
    #[inline(always)]
    fn get(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    fn set(&mut self, value: bool) {
        self.0 = value.into();
    }
}

/// One end of a connection. The client *asks*, and the server *answers*.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Turns {
    /// When the present exchange began, or 0 before the first.
    began_ns: u64,
    /// The same for the one before, to which a late send belongs.
    previous_ns: u64,
    /// The request's first read, or 0.
    read_ns: u64,
    /// The last part of the request, and of the answer.
    asked_ns: u64,
    answered_ns: u64,
    /// The last that the server sent, even unasked.
    server_spoke_ns: u64,
    /// Only sends write this count, and only arrivals the next two.
    sent: u32,
    sent_at_arrival: u32,
    received: u32,
    /// How many exchanges there have been. It saturates, as the other counts do.
    exchanges: u8,
    /// The parts of this exchange each way, and those in a row that looked like messages of their own.
    asks: u8,
    answers: u8,
    messages: u8,
    /// For how many more exchanges the last sign of not taking turns is held against it.
    strike_left: u8,
    /// How often this exchange has been found overdue.
    times_overdue: u8,
    is_accepted: Flag,
    is_closed: Flag,
    is_out_of_turn: Flag,
    has_unread: Flag,
    /// Whether some of the request was still unread at the last send.
    is_left_unread: Flag,
    /// Whether an earlier exchange had more parts asked than answered.
    is_owed: Flag,
    /// Whether, in this exchange, both sides have spoken at once, and the server has spoken unasked.
    has_crossed: Flag,
    has_pushed: Flag,
    /// What the server's last part was like.
    was_tiny: Flag,
    was_backed_up: Flag,
    _padding: [u8; 4],
}

impl Turns {
    /// Starts over, at these counts. Unless the connection `is_new`, its handshake is taken to be past.
    #[inline(always)]
    pub fn reset(&mut self, is_accepted: bool, is_new: bool, sent: u32, received: u32) {
        *self = Self::zeroed();
        self.is_accepted.set(is_accepted);
        self.exchanges = if is_new { 0 } else { u8::MAX };
        (self.sent, self.sent_at_arrival, self.received) = (sent, sent, received);
    }

    /// Notes, just after a reset, that an exchange has been unanswered since `began_ns`.
    #[inline(always)]
    pub fn find_open(&mut self, began_ns: u64, is_unread: bool) {
        self.begin(began_ns);
        if self.is_accepted() {
            self.has_unread.set(is_unread);
            self.read_ns = if is_unread { 0 } else { began_ns };
        } else {
            self.sent_at_arrival = self.sent.wrapping_sub(1);
        }
    }

    #[inline(always)]
    pub fn began_ns(&self) -> u64 {
        self.began_ns
    }

    #[inline(always)]
    pub fn sent(&self) -> u32 {
        self.sent
    }

    #[inline(always)]
    pub fn received(&self) -> u32 {
        self.received
    }

    #[inline(always)]
    pub fn is_accepted(&self) -> bool {
        self.is_accepted.get()
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    #[inline(always)]
    pub fn takes_turns(&self) -> bool {
        !self.is_out_of_turn.get()
    }

    #[inline(always)]
    pub fn has_unread(&self) -> bool {
        self.has_unread.get()
    }

    /// Whether an exchange is waiting for its answer.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        let is_waiting = match self.is_accepted() {
            true => !self.has_last_word() || self.is_left_unread.get(),
            false => self.has_last_word(),
        };
        is_waiting && self.began_ns != 0 && self.takes_turns() && !self.is_closed()
    }

    /// Whether the server has been silent for so long that its answer is taken to be whole.
    #[inline(always)]
    pub fn is_settled(&self, now: u64) -> bool {
        now >= self.answered_ns + PAUSE_NS
    }

    /// Whether the exchange has reached `threshold_ns`, or has doubled in age since this last returned true.
    #[inline(always)]
    pub fn take_overdue(&mut self, now: u64, threshold_ns: u64) -> bool {
        let age_ns = now.saturating_sub(self.began_ns);
        let is_overdue = age_ns >> (self.times_overdue & 63) >= threshold_ns;
        if is_overdue {
            self.times_overdue += 1;
        }
        is_overdue
    }

    /// The present request, if it has an answer so far. `sent` may be ahead of the last send's hook.
    #[inline(always)]
    pub fn answered(&self, sent: Sent) -> Answered {
        let (began_ns, read_ns) = (self.began_ns, self.read_ns);
        core::hint::black_box(self);
        let is_ahead =
            is_after(sent.count, self.sent) && is_after(sent.count, self.sent_at_arrival);
        if !self.is_accepted() || !(is_ahead || self.has_last_word()) {
            return Answered::default();
        }
        let is_push = self.has_last_word() && self.is_settled(sent.time_ns);
        let end_ns = if is_ahead && !is_push {
            sent.time_ns
        } else {
            self.answered_ns
        };
        Answered {
            began_ns,
            queued_ns: read_ns.min(end_ns).saturating_sub(began_ns),
            ns: end_ns.saturating_sub(began_ns),
        }
    }

    /// Data has come, up to the count `received`. Returns when its exchange began, or 0 if it belongs to none.
    ///
    /// It `is_crossing` if the peer sent it before it had all that this end had sent.
    #[inline(always)]
    pub fn arrive(&mut self, part: Part, received: u32, sent: Sent, is_crossing: bool) -> u64 {
        let has_turned = is_after(sent.count, self.sent_at_arrival);
        let is_ahead = has_turned && is_after(sent.count, self.sent);
        let is_call_unseen = has_turned && !self.has_last_word();
        // A send's hook that sees the new count must find its own exchange in `previous_ns`.
        if has_turned {
            self.previous_ns = self.began_ns;
            core::hint::black_box(&mut *self);
            self.sent_at_arrival = sent.count;
            core::hint::black_box(&mut *self);
        }
        let began_ns = if self.is_accepted() {
            if has_turned || self.began_ns == 0 {
                self.answers = self.answers.saturating_add(is_ahead.into());
                self.begin(part.time_ns);
            } else {
                self.ask_again(part);
            }
            self.began_ns
        } else {
            if is_call_unseen {
                self.begin(sent.time_ns);
            }
            self.answer(part, has_turned)
        };
        if has_turned && is_crossing {
            self.cross();
        }
        self.has_unread.set(true);
        core::hint::black_box(&mut *self);
        self.received = received;
        began_ns
    }

    /// A read has returned data. Returns when its exchange began, or 0.
    #[inline(always)]
    pub fn read(&mut self, now: u64, has_unread: bool) -> u64 {
        if self.read_ns == 0 {
            self.read_ns = now;
        }
        self.has_unread.set(has_unread);
        match self.has_pushed.get() && !self.is_accepted() {
            true => 0,
            false => self.began_ns,
        }
    }

    /// A send has brought the count to `sent`. Returns when its exchange began, or 0.
    ///
    /// `has_unread` is about the data up to [`Self::received`], which must have been read before this call.
    #[inline(always)]
    pub fn send(&mut self, part: Part, sent: u32, has_unread: bool) -> u64 {
        let present_ns = self.began_ns;
        core::hint::black_box(&mut *self);
        let is_late = !is_after(sent, self.sent_at_arrival);
        let has_turned = !self.has_last_word();
        core::hint::black_box(&mut *self);
        let began_ns = if is_late && self.is_accepted() {
            self.previous_ns
        } else if is_late || self.is_closed() {
            present_ns
        } else if self.is_accepted() {
            let began_ns = self.answer(part, has_turned);
            self.is_left_unread.set(has_unread);
            if has_unread {
                self.cross();
            }
            if began_ns == 0 { 0 } else { present_ns }
        } else {
            if has_turned {
                self.begin(part.time_ns);
            } else {
                self.ask_again(part);
            }
            if has_turned && has_unread {
                self.cross();
            }
            self.began_ns
        };
        // An arrival's hook that ran after its data was read has left this set.
        if !has_unread {
            self.has_unread.set(false);
        }
        core::hint::black_box(&mut *self);
        self.sent = sent;
        began_ns
    }

    /// This end will take part in no more exchanges.
    #[inline(always)]
    pub fn close(&mut self) {
        self.is_closed.set(true);
    }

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

    /// Whether this end has sent since the last arrival.
    #[inline(always)]
    fn has_last_word(&self) -> bool {
        is_after(self.sent, self.sent_at_arrival)
    }

    #[inline(always)]
    fn begin(&mut self, now: u64) {
        if self.asks > self.answers {
            self.is_owed.set(true);
        }
        (self.began_ns, self.asked_ns, self.read_ns) = (now, now, 0);
        (self.asks, self.answers, self.messages, self.times_overdue) = (1, 0, 0, 0);
        self.exchanges = self.exchanges.saturating_add(1);
        self.strike_left = self.strike_left.saturating_sub(1);
        self.is_left_unread.set(false);
        self.has_crossed.set(false);
        self.has_pushed.set(false);
    }

    /// The client speaks again with no answer: more of a body, or another message.
    #[inline(always)]
    fn ask_again(&mut self, part: Part) {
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
    fn answer(&mut self, part: Part, is_first: bool) -> u64 {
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
    fn cross(&mut self) {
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
