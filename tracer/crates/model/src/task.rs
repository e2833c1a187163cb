//! A *task* is what a runtime runs on its threads and parks between them, such as a goroutine or a coroutine.

use serde::{Deserialize, Serialize};

use super::StackId;

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaskState {
    Running,
    /// It waits for one of its runtime's threads.
    Ready,
    InSystemCall,
    OnLock,
    /// For one of a limited number of places: a semaphore, a pool, or a channel that serves as either.
    OnPool,
    OnChannel,
    OnTimer,
    /// For a timer that only its event loop can notice, and that may be long overdue.
    OnLoopTimer,
    OnSocket,
    OnCollector,
    OnOther,
}

impl TaskState {
    /// Whether other tasks have what it waits for.
    pub fn has_holders(self) -> bool {
        matches!(self, Self::OnLock | Self::OnPool)
    }

    /// Whether a free thread would not have helped it on.
    pub fn needs_no_thread(self) -> bool {
        self.has_holders() || self == Self::OnTimer
    }
}

/// What a task has to do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It serves the request.
    Own,
    /// It serves this request or another like it.
    LikelyOwn,
    /// It seems to have what the task before it waits for. No lock or pool of a runtime's says who does.
    Holder,
    /// The same, and it waits for what an earlier one has.
    HolderInCycle,
}

impl Role {
    pub fn is_holder(self) -> bool {
        matches!(self, Self::Holder | Self::HolderInCycle)
    }
}

/// A task, as it was at one look into its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub role: Role,
    pub state: TaskState,
    pub stack: StackId,
}
