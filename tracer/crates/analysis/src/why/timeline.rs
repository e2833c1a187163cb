//! What each thread did, and who had each CPU and disk, span by span.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};
use tracer_common::watchdog::{BusyPeriod, Opening};

use super::disks::Disks;
use super::line::Line;
use super::sites::Sites;
use crate::model::event::{DiskId, NO_DISK, Object, Wait, Wakeup, Who};
use crate::model::{StackId, Tid};

/// A thread's place in [`Timelines::threads`]. Unlike a tid, it is never used again.
pub type ThreadId = u32;

#[derive(Clone, Copy, Debug)]
pub enum Activity {
    Run {
        has_woken: bool,
    },
    /// Waiting for `cpu`, with the stack at which it will go on.
    Queued {
        cpu: u32,
        stack: StackId,
    },
    Throttled,
    Asleep(Sleep),
    /// Events were missed.
    Unknown,
    Dead,
}

#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    pub state: State,
    pub call: Call,
    pub object: Object,
    pub site: u32,
    /// Empty if none is known.
    pub stack: StackId,
    /// Whether that is another sleep's, and may well not be this one's. It then helps to judge the sleep, and is never shown.
    pub is_stack_a_guess: bool,
    pub key: u64,
    /// Only in state D, and if it is known.
    pub disk: DiskId,
    pub ending: Ending,
    pub signs: Signs,
}

/// Who ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Open,
    Thread(ThreadId),
    /// It has not ended, and this thread has the lock that it waits for.
    Owner(ThreadId),
    /// It will never end.
    Deadlock,
    KernelThread,
    Outside,
    Timer,
    Interrupt,
    Kill,
    Missed,
}

/// What went before a sleep's end, as evidence of whether it was idle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// The sleeper had woken its waker just before: it had asked for something, or had answered.
    pub was_mutual: bool,
    /// The waker had just been given work by a socket.
    pub is_relay: bool,
    /// Another thread had just been woken by the same futex or socket.
    pub is_in_herd: bool,
    /// It was ended by a reply, but lies before the request.
    pub is_unasked: bool,
    /// How many timeouts, at each of which the thread only went back to sleep, it takes in.
    pub timeouts: u8,
}

impl Sleep {
    pub fn new(wait: Wait) -> Self {
        Self {
            state: wait.state,
            call: wait.call,
            object: wait.object,
            site: wait.site,
            stack: StackId::default(),
            is_stack_a_guess: false,
            key: wait.key,
            disk: NO_DISK,
            ending: Ending::Open,
            signs: Signs::default(),
        }
    }

    /// Whether what it waited for has not come.
    pub fn is_open(&self) -> bool {
        matches!(
            self.ending,
            Ending::Open | Ending::Owner(_) | Ending::Deadlock | Ending::Kill
        )
    }

    /// Whether it is a sleep, or a wait that only its timeout ended.
    pub fn is_timed(&self) -> bool {
        self.call.is(SleepKind::Timer) || self.ending == Ending::Timer
    }

    /// What its futex is known by. A glibc condition variable waits on two words by turns.
    pub fn word(&self) -> u64 {
        self.key & !7
    }
}

#[derive(Default)]
pub struct Thread {
    pub who: Rc<Who>,
    /// Equal for the threads of processes with one name, parent and cgroup.
    pub family: u64,
    pub spans: Line,
    /// The samples of its running, each with whether it was in a memory stall.
    pub ticks: Line<(StackId, bool)>,
    /// The parts of its runs that stand for memory stalls.
    pub stalls: Line<bool>,
    pub sites: Sites,
    /// Who made it and when, if that was seen.
    pub birth: Option<(Option<ThreadId>, u64)>,
    /// Whether the hooks have seen it work for a client, and whether it was made just after one came.
    pub is_served: bool,
    pub is_for_a_client: bool,
    /// The thread that had its tid before it.
    pub namesake: Option<ThreadId>,
    pub recent: Recent,
}

/// What a thread's next events are read against.
#[derive(Default)]
pub struct Recent {
    /// The CPU that it is on, or was last given to.
    pub cpu: u32,
    pub throttled_ns: Option<u64>,
    /// The time, the site and the stack of its last sample off a CPU.
    pub sample: (u64, u32, StackId),
    /// A wakeup that came while it was still on its CPU.
    pub early_wakeup: Option<(u64, Wakeup)>,
    /// The last threads that it woke since it last slept.
    pub woken: [Option<ThreadId>; 2],
    /// When a socket gave it work, if it has waited for nothing but locks since.
    pub served_ns: u64,
    /// The times of the last requests that it had replies to.
    pub answered_ns: [u64; 4],
    /// The disks that it has asked to write, and to read, since it last slept.
    pub requested: [DiskId; 2],
    /// The last file that it waited on after a request, and that request's disk.
    pub last_io: (u64, DiskId),
    /// When its last span began, as of the last time that it was named.
    pub named_ns: u64,
}

impl Thread {
    pub fn rename(&mut self, mut who: Who) {
        if who.is_thrashing {
            self.blame_memory();
        }
        self.recent.named_ns = self.spans.0.back().map_or(0, |span| span.start_ns);
        // A limit is told only for an interval in which it was reached.
        who.shortage = who.shortage.or(self.who.shortage.clone());
        who.quota = who.quota.or(self.who.quota.clone());
        if *self.who != who {
            let family = (&who.process_comm, who.ppid, &who.cgroup);
            self.family = foldhash::quality::FixedState::default().hash_one(family);
            self.who = Rc::new(who);
        }
    }

    /// The kernel marks only some of the reads of a thread that is short of memory.
    fn blame_memory(&mut self) {
        let spans = self.spans.0.iter_mut().rev();
        for span in spans.take_while(|span| span.start_ns >= self.recent.named_ns) {
            if let Activity::Asleep(sleep) = &mut span.what
                && sleep.state == State::IOWAIT
                && sleep.call.reads()
                && [Object::FILE, Object::NONE].contains(&sleep.object)
            {
                sleep.object = Object::MEMORY;
            }
        }
    }

    pub fn note_period(&mut self, period: BusyPeriod) {
        let is_from_birth = self
            .birth
            .is_some_and(|(_, born_ns)| born_ns >= period.from_ns);
        self.is_served |= period.opening == Opening::SERVED;
        self.is_for_a_client |= is_from_birth && period.opening == Opening::SERVED;
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.spans.last(), Some(Activity::Dead))
    }

    /// The sleep that it is in.
    pub fn open_sleep(&mut self) -> Option<&mut Sleep> {
        match &mut self.spans.0.back_mut()?.what {
            Activity::Asleep(sleep) => Some(sleep),
            _ => None,
        }
    }

    /// Gives stacks to the sleeps from before the thread was first sampled at their sites.
    pub fn fill_stacks(&mut self) {
        let mut end_ns = None;
        for span in self.spans.0.iter_mut().rev() {
            if let (Activity::Asleep(sleep), Some(end_ns)) = (&mut span.what, end_ns)
                && !self.sites.is_whole(sleep.site, sleep.stack)
            {
                self.sites.settle(sleep, end_ns - span.start_ns);
            }
            end_ns = Some(span.start_ns);
        }
    }

    /// The last sleep that had ended by `time_ns`, if little lies between, and when it ended.
    pub fn sleep_before(&self, time_ns: u64) -> Option<(&Sleep, u64)> {
        let earlier = (0..self.spans.after(time_ns, 0).saturating_sub(1))
            .rev()
            .take(4);
        earlier
            .into_iter()
            .find_map(|index| match &self.spans.0[index].what {
                Activity::Asleep(sleep) => Some((sleep, self.spans.end_ns(index))),
                _ => None,
            })
    }
}

#[derive(Default)]
pub struct Timelines {
    /// No event is from before this.
    pub start_ns: u64,
    /// The threshold of `--slow`. With it the events are stretches of a long run, in which most sites are sampled only once.
    pub slow_ns: Option<u64>,
    /// The futex or socket of the last wakeup, and its time.
    pub last_wakeup: (u64, u64),
    /// When the last gap in the events began.
    pub lost_ns: Option<u64>,
    /// One that died long ago is dropped.
    pub threads: Vec<Option<Box<Thread>>>,
    pub by_tid: HashMap<u32, ThreadId>,
    /// Each CPU's holders. There is none while it is idle, or if the holder isn't known.
    pub cpus: Vec<Line<Option<ThreadId>>>,
    pub disks: Disks,
    /// The dead that are kept, the earliest first.
    pub dead: VecDeque<ThreadId>,
}

/// A dead thread takes about as much memory as this many spans.
const SPANS_PER_THREAD: usize = 32;
/// Even of the busiest thread, this many spans are kept.
const LEAST_KEPT: usize = 16;

impl Timelines {
    #[inline]
    pub fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.threads.get(id as usize)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: ThreadId) -> Option<&mut Thread> {
        self.threads.get_mut(id as usize)?.as_deref_mut()
    }

    pub fn all(&self) -> impl Iterator<Item = (ThreadId, &Thread)> + Clone {
        (0..)
            .zip(&self.threads)
            .filter_map(|(id, thread)| Some((id, thread.as_deref()?)))
    }

    pub fn selected(&self) -> impl Iterator<Item = (ThreadId, &Thread)> + Clone {
        self.all().filter(|(_, thread)| thread.who.is_selected)
    }

    /// Completes what is left open while events come.
    pub fn bring_up_to(&mut self, end_ns: u64) {
        (self.threads.iter_mut().flatten()).for_each(|thread| thread.fill_stacks());
        (self.disks.by_id.values_mut()).for_each(|disk| disk.end_round(end_ns));
    }

    /// Takes the threads that were lost sight of, and are not `present`, for dead.
    pub fn bury_absent(&mut self, present: &HashSet<Tid>, now: u64) {
        for (&tid, &id) in self
            .by_tid
            .iter()
            .filter(|(tid, _)| !present.contains(&Tid(**tid)))
        {
            if let Some(thread) = &mut self.threads[id as usize]
                && (matches!(thread.spans.last(), None | Some(Activity::Unknown))
                    || (thread.who.tid.0 != tid && !thread.is_dead()))
            {
                thread.spans.push(now, Activity::Dead);
                self.dead.push_back(id);
            }
        }
    }

    pub fn drop_forgotten<V>(&self, by_thread: &mut HashMap<ThreadId, V>) {
        by_thread.retain(|&id, _| self.get(id).is_some());
    }

    fn lengths(&self) -> impl Iterator<Item = usize> {
        let threads = (self.all()).flat_map(|(_, thread)| {
            [
                thread.spans.0.len(),
                thread.ticks.0.len(),
                thread.stalls.0.len(),
            ]
        });
        let disks = self.disks.by_id.values().map(|disk| disk.holders.0.len());
        threads
            .chain(self.cpus.iter().map(|cpu| cpu.0.len()))
            .chain(disks)
    }

    /// A measure of the memory that [`Self::trim`] can free, in spans.
    pub fn size(&self) -> usize {
        let spans = self
            .lengths()
            .map(|length| length.saturating_sub(LEAST_KEPT));
        spans.sum::<usize>() + self.dead.len() * SPANS_PER_THREAD
    }

    /// Forgets the oldest spans of the longest lines, so that a busy thread doesn't push out a quiet one's past.
    pub fn trim(&mut self, size: usize) {
        let extra = self.dead.len().saturating_sub(size / 2 / SPANS_PER_THREAD);
        for id in self.dead.drain(..extra) {
            self.threads[id as usize] = None;
        }
        let threads = &self.threads;
        self.by_tid.retain(|_, id| threads[*id as usize].is_some());

        let mut lengths: Vec<_> = self.lengths().collect();
        lengths.sort_unstable();
        let mut room = size;
        let kept = (0..lengths.len()).find_map(|at| {
            let share = room / (lengths.len() - at);
            room -= lengths[at].min(share);
            (lengths[at] > share).then_some(share.max(LEAST_KEPT))
        });
        let kept = kept.unwrap_or(size);
        for thread in self.threads.iter_mut().flatten() {
            thread.ticks.keep(kept);
            // A run that has lost its stalls would pass for work.
            if thread.stalls.keep(kept) {
                let forgotten = thread
                    .spans
                    .after(thread.stalls.start_ns(), 0)
                    .saturating_sub(1);
                thread.spans.0.drain(..forgotten);
                thread.birth = None;
            }
            if thread.spans.keep(kept) {
                thread.birth = None;
            }
        }
        for cpu in &mut self.cpus {
            cpu.keep(kept);
        }
        self.disks.keep(kept);
    }
}
