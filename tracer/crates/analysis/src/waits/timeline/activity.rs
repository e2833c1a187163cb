//! What a thread does during one span of its timeline.

use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use crate::model::StackId;
use crate::model::event::{DiskId, NO_DISK, Object, Wait};

/// A thread's place in the timelines. Unlike a tid, it is never used again.
pub type ThreadId = u32;
/// It stands for a thread that has no timeline, as in another pid namespace.
pub const UNSEEN_THREAD: ThreadId = ThreadId::MAX;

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
    /// Another thread had just been woken by the same futex or socket.
    pub is_in_herd: bool,
    /// It was ended by a reply, but lies before the request.
    pub is_unasked: bool,
    /// The last request that the thread read had no answer when it fell asleep, and whether it waited for more of that.
    pub holds_request: bool,
    pub is_mid_request: bool,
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
