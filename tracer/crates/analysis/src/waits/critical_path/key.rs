//! What tells one step of a path from another.

use tracer_common::State;

use crate::model::explanation::{End, OnKind, TaskStep};
use crate::model::{Passage, StackId, Verdict};

/// A step's place in its tree.
pub type NodeId = u32;
pub const ROOT: NodeId = 0;

/// What tells a step from its siblings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub family: u64,
    pub state: State,
    /// Only of a sleep. Time on a CPU, or waiting for one, is one step under any stack.
    pub stack: StackId,
    pub on: Option<OnKind>,
    /// Stands for the name of what it is on, if that has no key of its own.
    pub label: Label,
    /// The key of a socket's or a disk's name. Servers and disks are few, and one must not be mistaken for another.
    pub peer: u64,
    pub passage: Option<Passage>,
    pub end: Option<End>,
    pub verdict: Option<Verdict>,
    pub task: Option<TaskStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// The keys in the node's `objects` name it.
    Object,
    /// They are the addresses of futexes.
    Futex,
    Timer,
    Timeout,
    Poll,
    Child,
    PageFault,
    Reclaim,
    KernelLock,
    Disk,
    Sync,
    /// The three queues of a server's address: of connections, of data that is not read, and one of the program's own.
    ListenQueue,
    ReceiveQueue,
    InternalQueue,
    Runtime,
    Gil,
    Gc,
    Pool,
    /// The rest are for tasks.
    Lock,
    Channel,
    Socket,
    Scheduler,
    SystemCall,
    None,
}

impl Key {
    pub fn on_address(family: u64, on: OnKind, address: u64) -> Self {
        Self {
            label: Label::Object,
            peer: address,
            ..Self::new(family, State::SLEEP, Some(on), None)
        }
    }

    pub fn in_runtime(family: u64, end: Option<End>) -> Self {
        Self {
            label: Label::Runtime,
            ..Self::new(family, State::SLEEP, Some(OnKind::Runtime), end)
        }
    }

    pub fn collecting(family: u64) -> Self {
        Self {
            label: Label::Gc,
            ..Self::new(family, State::RUN, Some(OnKind::Gc), None)
        }
    }

    /// A memory stall on a CPU.
    pub fn reclaiming(family: u64) -> Self {
        Self {
            label: Label::Reclaim,
            ..Self::new(family, State::RUN, Some(OnKind::Memory), None)
        }
    }

    pub fn new(family: u64, state: State, on: Option<OnKind>, end: Option<End>) -> Self {
        Self {
            family,
            state,
            stack: StackId::default(),
            on,
            label: Label::None,
            peer: 0,
            passage: None,
            end,
            verdict: None,
            task: None,
        }
    }
}
