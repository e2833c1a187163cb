//! What the reader remembers of one thread's watchdog, and what it wants done about that thread.

use tracer_common::call::{Call, SleepKind};
use tracer_common::watchdog::{BusyPeriod, LONGEST_FOLLOWED_NS, Opening, Watchdog, long_ns};

#[derive(Clone, Default)]
pub struct Track {
    /// The start of the last long sleep that was seen, and what is to be done about its stack.
    sleep_ns: u64,
    stack: StackWish,
    /// That sleep's site, and how many long ones in a row have been there.
    site: u32,
    pub repeats: u32,
    /// A sleep at an idle site whose stack shows that it is no idle wait, and the episode that it is in.
    pub doubt: Option<(u64, BusyPeriod)>,
    /// The start of what a snapshot last saw going on, and its age then.
    last_seen: (u64, u64),
    /// The end of the last episode that was passed on as over.
    passed_ns: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StackWish {
    #[default]
    Never,
    /// Only if some episode is on its way to being slow.
    OnAlert,
    /// Also if there is time to spare.
    Routine,
    Urgent,
}

/// One thread, now.
pub struct Sight {
    pub watchdog: Watchdog,
    pub period: BusyPeriod,
    /// How long it has been asleep.
    pub sleep_ns: u64,
    pub is_resting: bool,
    /// Whether what it is in can be taken for an episode before the log is read.
    pub is_trusted: bool,
    /// Its episode, or for a thread that is never idle its sleep: the start, and how long ago that was.
    pub focus: (u64, u64),
}

impl Track {
    pub fn see(&self, watchdog: Watchdog, now_ns: u64) -> Sight {
        let is_doubted = self.doubt.is_some_and(|doubt| doubt.0 == watchdog.left_ns);
        let is_resting = watchdog.left_ns != 0 && watchdog.is_at_idle_site() && !is_doubted;
        let period = BusyPeriod {
            to_ns: if is_resting { watchdog.left_ns } else { now_ns },
            ..watchdog.period(now_ns)
        };
        let sleep_ns = now_ns.saturating_sub(watchdog.left_ns) * u64::from(watchdog.left_ns != 0);
        let is_endless = watchdog.is_endless(now_ns);
        let is_held =
            sleep_ns > 0 && (watchdog.is_blocked() || Call(watchdog.call).has(Call::LOCKS));
        Sight {
            watchdog,
            period,
            sleep_ns,
            is_resting,
            is_trusted: !is_endless || is_held,
            focus: match is_endless && is_held {
                true => (watchdog.left_ns, sleep_ns),
                false => (period.from_ns, period.ns()),
            },
        }
    }

    /// The episode of `slow_ns` or more that has ended, if it has not been passed on.
    pub fn take_ended(&mut self, sight: &Sight, slow_ns: u64, now_ns: u64) -> Option<BusyPeriod> {
        let ended = match self
            .doubt
            .take_if(|doubt| doubt.0 != sight.watchdog.left_ns)
        {
            Some((_, period)) => BusyPeriod {
                to_ns: now_ns,
                ..period
            },
            None if sight.is_resting && sight.period.to_ns != self.passed_ns => sight.period,
            None => return None,
        };
        (ended.ns() >= slow_ns).then(|| self.passed_ns = ended.to_ns)?;
        Some(ended)
    }

    /// Whether a snapshot would show something new of what is going on: it has doubled in age since the last.
    pub fn is_due(&self, sight: &Sight) -> bool {
        sight.focus.0 != self.last_seen.0 || sight.focus.1 >= 2 * self.last_seen.1
    }

    pub fn note_snapshot(&mut self, sight: &Sight) {
        if self.is_due(sight) {
            self.last_seen = sight.focus;
        }
    }

    /// `is_python` is asked once for each long sleep.
    pub fn wish(
        &mut self,
        sight: &Sight,
        slow_ns: u64,
        is_python: impl FnOnce() -> bool,
    ) -> StackWish {
        let watchdog = &sight.watchdog;
        // A thread that has slept since before the watch needs a stack only if a snapshot finds that it is not idle.
        let is_dormant =
            watchdog.left_ns == watchdog.began_ns && watchdog.opening == Opening::UNSEEN;
        if is_dormant
            && !sight.is_trusted
            && (sight.is_resting || self.last_seen.0 != watchdog.began_ns)
        {
            let is_new =
                self.sleep_ns != watchdog.left_ns && Call(watchdog.call).is(SleepKind::Timer);
            return if is_new {
                StackWish::OnAlert
            } else {
                StackWish::Never
            };
        }
        if sight.sleep_ns < long_ns(slow_ns) {
            return StackWish::Never;
        }
        if std::mem::replace(&mut self.sleep_ns, watchdog.left_ns) != watchdog.left_ns {
            let is_repeat = std::mem::replace(&mut self.site, watchdog.site) == watchdog.site;
            self.repeats = if is_repeat { self.repeats + 1 } else { 1 };
            // One site stands for many stacks in an interpreter, and below a function that any code may call to sleep.
            let is_vague = || Call(watchdog.call).is(SleepKind::Timer) || is_python();
            self.stack = match () {
                () if !sight.is_resting && sight.is_trusted => StackWish::Urgent,
                () if sight.is_resting && watchdog.is_sampled() && !is_vague() => StackWish::Never,
                () if self.repeats.is_power_of_two() => StackWish::Routine,
                () => StackWish::OnAlert,
            };
        }
        self.stack
    }

    /// Forgets all but which episodes have been passed on.
    pub fn forget(&mut self) {
        *self = Self {
            passed_ns: self.passed_ns,
            ..Self::default()
        };
    }

    pub fn note_sample(&mut self, left_ns: u64) {
        (self.sleep_ns, self.stack) = (left_ns, StackWish::Never);
    }
}

impl Sight {
    /// Whether it is in what may be a request, and has been for `ns`.
    pub fn is_held_up_for(&self, ns: u64) -> bool {
        !self.is_resting && self.is_trusted && (ns..LONGEST_FOLLOWED_NS).contains(&self.focus.1)
    }
}
