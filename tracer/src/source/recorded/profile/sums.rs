//! A recording's time, summed by thread, state and stack.

use foldhash::HashMap;
use tracer_common::State;

use super::traces::{Cookie, Trace, Traces};
use crate::model::Spans;
use crate::perf::bytes::until_nul;
use crate::source::recorded::normaliser::OwningProcess;
use crate::stack::StackId;

/// A thread, by the kernel's own id, with the name that it had.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    pub tid: u32,
    pub comm: [u8; 16],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub thread: Thread,
    /// Its index.
    pub state: usize,
    /// `None` for a wait that began before the recording, or for time on a CPU as the switches give it.
    pub stack: Option<StackId>,
}

#[derive(Default)]
pub struct Sums {
    /// Each as it was when its thread was first seen.
    pub processes: HashMap<Thread, OwningProcess>,
    sums: HashMap<Key, Spans>,
    /// Those whose user stack is yet to come.
    awaiting: HashMap<Cookie, HashMap<Key, Spans>>,
}

impl Sums {
    /// Every thread in the sums comes from here.
    pub fn thread(
        &mut self,
        tid: u32,
        padded_comm: &[u8],
        process: impl FnOnce() -> OwningProcess,
    ) -> Thread {
        let name = Some(until_nul(padded_comm)).filter(|name| !name.is_empty());
        let (name, mut comm) = (name.unwrap_or(b"[unknown]"), [0; 16]);
        let len = name.len().min(comm.len());
        comm[..len].copy_from_slice(&name[..len]);
        let thread = Thread { tid, comm };
        self.processes.entry(thread).or_insert_with(process);
        thread
    }

    pub fn add(&mut self, thread: Thread, state: State, trace: Option<Trace>, ns: u64) {
        let mut spans = Spans::default();
        spans.add_one(ns);
        self.add_spans(thread, state, trace, spans);
    }

    pub fn add_spans(&mut self, thread: Thread, state: State, trace: Option<Trace>, spans: Spans) {
        let sums = match trace.and_then(|trace| trace.awaits) {
            Some(cookie) => self.awaiting.entry(cookie).or_default(),
            None => &mut self.sums,
        };
        let key = Key {
            thread,
            state: state.index(),
            stack: trace.map(|trace| trace.stack),
        };
        sums.entry(key).or_default().add(spans);
    }

    pub fn deliver(&mut self, cookie: Cookie, user: StackId, traces: &mut Traces) {
        for (key, spans) in self.awaiting.remove(&cookie).unwrap_or_default() {
            let stack = key.stack.map(|kernel| traces.join(user, kernel));
            self.sums
                .entry(Key { stack, ..key })
                .or_default()
                .add(spans);
        }
    }

    /// By thread, and then by state. A stack whose user part never came has its kernel part alone.
    pub fn take(&mut self) -> Vec<(Key, Spans)> {
        let awaiting = self.awaiting.drain().flat_map(|(_, sums)| sums);
        let mut sums: Vec<_> = self.sums.drain().chain(awaiting).collect();
        sums.sort_by_key(|(key, _)| (key.thread.tid, key.state, *key));
        sums
    }
}
