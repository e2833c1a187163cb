//! The statistics of the sleeps at one stack.

use foldhash::HashMap;
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use crate::model::StackId;
use crate::model::event::{Caller, Object, Shape, WaitHint};
use crate::thresholds::waits::{HABITUAL_SLEEPS, NEGLIGIBLE_RATIO};
use crate::waits::timeline::{Ending, Sleep, Thread};

/// The unit by which waits are judged. Threads share one. `site` is 0 unless the stack is missing or a JIT cut it short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitStack {
    pub stack: StackId,
    pub site: u32,
}

impl WaitStack {
    #[inline]
    pub fn of(thread: &Thread, sleep: &Sleep) -> Self {
        Self::at(thread, sleep.site, sleep.stack)
    }

    #[inline]
    pub fn at(thread: &Thread, site: u32, stack: StackId) -> Self {
        match thread.sites.get(site) {
            Some(known) if known.shape.caller == Caller::Jit => Self {
                stack: known.first,
                site,
            },
            Some(known) if stack == StackId::default() => Self {
                stack: known.first,
                site: 0,
            },
            None if stack == StackId::default() => Self { stack, site },
            _ => Self { stack, site: 0 },
        }
    }
}

/// One thread's sleeps at one stack.
#[derive(Default)]
pub struct Visits {
    pub count: u64,
    pub ns: u64,
    pub depth: u64,
    first_ns: u64,
    last_ns: u64,
}

impl Visits {
    pub fn add(&mut self, (from_ns, to_ns): (u64, u64), shape: Shape) {
        if self.count == 0 {
            (self.first_ns, self.depth) = (from_ns, shape.depth);
        }
        self.count += 1;
        self.ns += to_ns.saturating_sub(from_ns);
        self.last_ns = to_ns;
    }

    pub fn absorb(&mut self, other: &Self) {
        if self.count == 0 || other.first_ns < self.first_ns {
            self.first_ns = other.first_ns;
        }
        self.count += other.count;
        self.ns += other.ns;
        self.last_ns = self.last_ns.max(other.last_ns);
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.first_ns < other.last_ns && other.first_ns < self.last_ns
    }
}

/// What mostly ends the sleeps at a stack. The first is the surest sign that threads wait for work there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WokenBy {
    /// A client's socket, or standard input.
    Client,
    /// Another thread, which the sleeper had not asked for anything.
    Producer,
    /// A timer, or a thread with which the sleeper takes turns.
    Timer,
    /// None has ended, or it is a poll that only replies have ended.
    Unknown,
}

/// All threads' sleeps at one stack. Most fields count sleeps.
#[derive(Clone, Default)]
pub struct WaitStats {
    call: Call,
    caller: Caller,
    pub sleeps: u64,
    pub threads: u64,
    /// Those that were not a thread's first there.
    returns: u64,
    /// Whether one was going on when the watch began or ended.
    is_at_edge: bool,
    uninterruptible: u64,
    locks: u64,
    by_timers: u64,
    by_others: u64,
    /// Of `by_others`: by a thread that waits there too, and by one that was asked.
    pub by_peers: u64,
    mutual: u64,
    served: u64,
    replies: u64,
    /// Where its wakers that wait here too had slept just before, and how often.
    pub behind: HashMap<WaitStack, u64>,
    pub is_named: bool,
    pub hint: Option<WaitHint>,
    /// Whether `--idle` or `--stalled` says that it is idle.
    pub flagged: Option<bool>,
    /// Whether the election found that threads wait for work there.
    pub is_elected: bool,
}

impl WaitStats {
    pub fn add(&mut self, sleep: &Sleep, caller: Caller, is_return: bool, is_at_edge: bool) {
        (self.call, self.caller) = (sleep.call, caller);
        self.sleeps += 1;
        self.threads += u64::from(!is_return);
        self.returns += u64::from(is_return) + u64::from(sleep.signs.timeouts);
        self.is_at_edge |= is_at_edge;
        self.uninterruptible += u64::from(sleep.state != State::SLEEP);
        self.locks += u64::from(sleep.call.has(Call::LOCKS));
        let is_for_work = sleep.object.is_served() && !sleep.signs.is_mid_request;
        let reads_input = sleep.call.reads() && sleep.call.has(Call::READS_INPUT);
        self.served += u64::from(is_for_work || reads_input);
        self.replies += u64::from(sleep.object == Object::SERVER);
        match sleep.ending {
            Ending::Timer => self.by_timers += 1,
            _ if sleep.is_open() => self.by_timers += u64::from(sleep.signs.timeouts > 0),
            Ending::Missed => {}
            _ => {
                self.by_others += 1;
                self.mutual += u64::from(sleep.signs.was_mutual);
            }
        }
    }

    /// The same evidence, for a stack that has only now been sampled.
    pub fn moved(&self, caller: Caller) -> Self {
        Self {
            caller,
            threads: 0,
            is_named: false,
            ..self.clone()
        }
    }

    pub fn is_on_futex(&self) -> bool {
        self.call.is(SleepKind::Futex)
    }

    pub fn is_habitual(&self) -> bool {
        self.returns + 1 >= HABITUAL_SLEEPS || self.is_at_edge
    }

    /// Those who wait for a lock also release it. Some queues pass a wakeup on as well, but at most once for each job.
    pub fn is_lock(&self) -> bool {
        let is_passed_on = self.by_peers * 3 > self.by_others * 2;
        (self.locks * 2 > self.sleeps && !self.hint.is_some_and(WaitHint::is_no_lock))
            || (self.is_on_futex()
                && match self.caller {
                    _ if self.hint.is_some_and(WaitHint::is_lock) => true,
                    Caller::InterpretedLibrary => false,
                    // An interpreter's bare locks wait in the program's own frames. Little else does, for good.
                    Caller::InterpretedProgram => {
                        is_passed_on || self.by_others + self.by_timers == 0
                    }
                    Caller::Native | Caller::Jit => is_passed_on,
                })
    }

    /// The stack that most of those who ended sleeps here had just come from.
    pub fn ahead(&self) -> Option<WaitStack> {
        let mut places = self.behind.iter();
        places.find_map(|(&place, count)| (count * 2 > self.by_others).then_some(place))
    }

    pub fn is_timer(&self) -> bool {
        self.call.is(SleepKind::Timer)
            || (self.by_timers > 0 && self.by_others * NEGLIGIBLE_RATIO <= self.by_timers)
    }

    pub fn is_work_source(&self) -> bool {
        matches!(self.woken_by(), Some(WokenBy::Client | WokenBy::Producer))
    }

    /// Whether work has really come there, and more than once.
    pub fn has_given_work(&self) -> bool {
        self.by_others > 1 && self.is_work_source()
    }

    pub fn is_poll(&self) -> bool {
        self.call.is(SleepKind::Poll)
    }

    /// Whether it is an event loop's poll, which clients end among others.
    pub fn is_servers_poll(&self) -> bool {
        self.is_poll() && self.served > 0
    }

    pub fn only_hears_replies(&self) -> bool {
        self.replies > 0 && self.served == 0
    }

    /// `None` if work is surely not waited for there.
    pub fn woken_by(&self) -> Option<WokenBy> {
        Some(match self.call.kind() {
            _ if self.uninterruptible * 2 > self.sleeps || self.call.has(Call::SENDS) => {
                return None;
            }
            _ if self.served > 0 => WokenBy::Client,
            _ if self.is_lock() => return None,
            SleepKind::Sync | SleepKind::PageFault => return None,
            SleepKind::Child if self.by_others > 0 => return None,
            SleepKind::Poll if self.replies > 0 => WokenBy::Unknown,
            _ if self.replies > 0 => return None,
            _ if self.mutual * 2 > self.by_others => WokenBy::Timer,
            SleepKind::Poll if self.by_others + self.by_timers > 0 => WokenBy::Producer,
            _ if self.is_timer() => WokenBy::Timer,
            _ if self.by_others == 0 => WokenBy::Unknown,
            _ => WokenBy::Producer,
        })
    }
}
