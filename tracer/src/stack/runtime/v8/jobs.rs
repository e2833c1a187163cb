//! The jobs that read a live heap: a sleeping thread's frames, and functions with their scripts and code.

use bytemuck::{Pod, Zeroable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracer_common::v8;

use super::code::Found;
use super::function::{Function, Script};
use super::heap::Heap;
use super::layout::Layout;
use crate::host::process::Memory;
use crate::stack::{Owner, memory};
use crate::worker::{Fault, Handler, Job, Workers, pod};

/// What is read from the heap.
pub trait Object: PartialEq + Serialize + DeserializeOwned {
    type Key: Pod;

    fn read(heap: &Heap, key: Self::Key) -> Option<Self>;
}

impl Object for Function {
    type Key = v8::Function;

    fn read(heap: &Heap, key: Self::Key) -> Option<Self> {
        Self::read(heap, key)
    }
}

impl Object for Script {
    type Key = v8::Function;

    fn read(heap: &Heap, key: Self::Key) -> Option<Self> {
        Self::read(heap, key)
    }
}

impl Object for Found {
    type Key = v8::Frame;

    fn read(heap: &Heap, key: Self::Key) -> Option<Self> {
        Self::read(heap, key)
    }
}

/// A frame of a thread that is off its CPU.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SleepingFrame(#[serde(with = "pod")] pub v8::Frame);

/// What the native walk knows of one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unread {
    pub frame: v8::Frame,
    pub sp: u64,
}

impl Object for SleepingFrame {
    type Key = Unread;

    fn read(heap: &Heap, Unread { mut frame, sp }: Unread) -> Option<Self> {
        heap.layout.hooks.read_frame(heap, sp, &mut frame)?;
        Some(Self(frame))
    }
}

#[derive(Serialize, Deserialize)]
struct Key<K: Pod>(#[serde(with = "pod")] K);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Read<T: Object> {
    layout: Layout,
    tid: u32,
    keys: Vec<Key<T::Key>>,
}

impl<T: Object> Job for Read<T> {
    type Reply = Vec<Option<T>>;

    /// The collector may move an object, and reuse its place, while it is being read. So each is read twice.
    fn run(self, _: u64) -> Self::Reply {
        let looks = [(); 2].map(|()| Memory::of(self.tid).ok());
        let [first, second] = looks.map(|memory| {
            let read = |key: &Key<T::Key>| {
                Heap::new(&self.layout, memory.as_ref()?).undisturbed(|heap| T::read(heap, key.0))
            };
            Vec::from_iter(self.keys.iter().map(read))
        });
        let pairs = first.into_iter().zip(second);
        pairs.map(|(a, b)| if a == b { a } else { None }).collect()
    }
}

pub fn all() -> Vec<Handler> {
    vec![
        Handler::of::<Read<Function>>(),
        Handler::of::<Read<Script>>(),
        Handler::of::<Read<Found>>(),
        Handler::of::<Read<SleepingFrame>>(),
    ]
}

/// A key, with its object if that could be read.
pub type Answer<T> = (<T as Object>::Key, Option<T>);

/// Has a worker read one thread's heap.
pub struct Reader<'a> {
    pub workers: &'a Workers,
    pub layout: &'a Layout,
    pub owner: Owner,
    /// When the sample was taken.
    pub sampled_ns: u64,
}

impl Reader<'_> {
    pub fn read<T: Object>(&self, keys: Vec<T::Key>) -> Result<Vec<Answer<T>>, Fault> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let job = Read::<T> {
            layout: self.layout.clone(),
            tid: self.owner.tid,
            keys: keys.iter().copied().map(Key).collect(),
        };
        let read = self.workers.run(memory::subject(self.owner.pid), &job)?;
        Ok(keys.into_iter().zip(read).collect())
    }
}
