//! `run --slow`: how the hooks notice that a thread's episode has been long, with no help from the reader.
//!
//! They know only which sites are idle: those at which a client has woken the thread, and those that the reader has
//! set. So what they report is a suspicion. The reader confirms it from the event log.

use bytemuck::{Pod, Zeroable};

use crate::State;
use crate::call::Call;
use crate::event_log::Object;

/// How many idle sites the reader can set for one thread.
pub const IDLE_SITES: usize = 5;

/// How an episode began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Opening(u8);

impl Opening {
    /// The thread has not been seen idle.
    pub const UNSEEN: Self = Self(0);
    /// It left an idle site.
    pub const IDLE: Self = Self(1);
    /// It is working for a client.
    pub const SERVED: Self = Self(2);
}

/// A time in which a thread was not known to be idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusyPeriod {
    pub from_ns: u64,
    pub to_ns: u64,
    pub opening: Opening,
}

impl BusyPeriod {
    #[inline(always)]
    pub fn ns(self) -> u64 {
        self.to_ns.saturating_sub(self.from_ns)
    }
}

/// One thread's part. It fills one cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Watchdog {
    pub began_ns: u64,
    /// When its sleep began, or 0 while it is awake.
    pub left_ns: u64,
    /// A Bloom filter of the sites whose stacks are not wanted again.
    pub sampled: [u64; 2],
    /// That of its last sleep.
    pub site: u32,
    pub opening: Opening,
    /// Of its last sleep: the `Call`, and whether it was in state D.
    pub call: u8,
    is_blocked: u8,
    /// Whether the hooks have found that its stacks are wanted.
    is_watched: u8,
    /// Where a client last woke it.
    served_site: u32,
    /// Only the reader writes these.
    pub idle_sites: [u32; IDLE_SITES],
}

const _: () = assert!(size_of::<Watchdog>() == 64);

impl Watchdog {
    #[inline(always)]
    pub fn fall_asleep(&mut self, now: u64, site: u32, call: Call, state: State) {
        (self.left_ns, self.site, self.call) = (now, site, call.0);
        self.is_blocked = (state != State::SLEEP).into();
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked != 0
    }

    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.is_watched != 0
    }

    #[inline(always)]
    pub fn set_watched(&mut self) {
        self.is_watched = 1;
    }

    /// Whether it has not been seen idle, or not for so long that it is no request.
    #[inline(always)]
    pub fn is_endless(&self, now: u64) -> bool {
        let awake_ns = if self.left_ns == 0 { now } else { self.left_ns };
        self.opening == Opening::UNSEEN || awake_ns > self.began_ns + LONGEST_FOLLOWED_NS
    }

    pub fn is_at_taught_site(&self) -> bool {
        self.is_at_idle_site() && self.site != self.served_site
    }

    /// Whether its last sleep was at an idle site.
    #[inline(always)]
    pub fn is_at_idle_site(&self) -> bool {
        self.site == self.served_site || self.idle_sites.contains(&self.site)
    }

    /// The episode up to `now`, or up to the idle wait that it is in.
    #[inline(always)]
    pub fn period(&self, now: u64) -> BusyPeriod {
        let is_idle = self.left_ns != 0 && self.is_at_idle_site();
        BusyPeriod {
            from_ns: self.began_ns,
            to_ns: if is_idle { self.left_ns } else { now },
            opening: self.opening,
        }
    }

    /// Its sleep is ended, by `socket` if by one. That last sent data at `sent_ns`. Returns the episode that is now
    /// known to be over. An endless thread has none, so each of its sleeps stands for one.
    #[inline(always)]
    pub fn wake(&mut self, now: u64, socket: Object, sent_ns: u64) -> Option<BusyPeriod> {
        let is_endless = self.is_endless(now);
        let left_ns = core::mem::take(&mut self.left_ns);
        if socket.is_served() {
            self.served_site = self.site;
        }
        let is_reply = socket == Object::SERVER;
        if !self.is_at_idle_site() || (is_reply && sent_ns <= left_ns) {
            return is_endless.then_some(BusyPeriod {
                from_ns: left_ns,
                to_ns: now,
                opening: Opening::UNSEEN,
            });
        }
        let opening = match is_reply || socket.is_served() {
            true => Opening::SERVED,
            false => Opening::IDLE,
        };
        Some(self.begin(left_ns, if is_reply { sent_ns } else { now }, opening))
    }

    /// Ends the episode at `to_ns`, and returns it. The next one begins at `from_ns`.
    #[inline(always)]
    pub fn begin(&mut self, to_ns: u64, from_ns: u64, opening: Opening) -> BusyPeriod {
        BusyPeriod {
            from_ns: core::mem::replace(&mut self.began_ns, from_ns),
            to_ns,
            opening: core::mem::replace(&mut self.opening, opening),
        }
    }

    /// The place of its last site in `sampled`.
    #[inline(always)]
    fn bits(&self) -> (usize, u64) {
        let site = u64::from(self.site);
        (
            (site >> 12 & 1) as usize,
            1 << (site & 63) | 1 << (site >> 6 & 63),
        )
    }

    #[inline(always)]
    pub fn is_sampled(&self) -> bool {
        let (word, bits) = self.bits();
        self.sampled[word] & bits == bits
    }

    #[inline(always)]
    pub fn set_sampled(&mut self) {
        let (word, bits) = self.bits();
        self.sampled[word] |= bits;
    }
}

/// A long [`BusyPeriod`], in the ring of samples.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Overrun {
    pub kind: u64,
    pub from_ns: u64,
    pub to_ns: u64,
    pub tid: u32,
    pub pid: u32,
    pub comm: [u8; 16],
    pub mark: u32,
    pub opening: Opening,
    _padding: [u8; 3],
}

impl Overrun {
    pub fn period(&self) -> BusyPeriod {
        BusyPeriod {
            from_ns: self.from_ns,
            to_ns: self.to_ns,
            opening: self.opening,
        }
    }
}

/// How the reader holds the hooks' samples to what it has time for.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Credit {
    /// How many more may be taken: of any thread at a new site, and of those that a long episode may need.
    pub routine: u64,
    pub urgent: u64,
    /// Not 0 while an episode is on its way to being slow. Any thread may then be its cause.
    pub is_alert: u64,
}

/// After this long an episode is no request, but a thread that is always busy, or stuck.
pub const LONGEST_FOLLOWED_NS: u64 = 10_000_000_000;

/// A sleep or an episode of this length may be much of a slow episode.
#[inline(always)]
pub fn long_ns(slow_ns: u64) -> u64 {
    slow_ns / 4
}
