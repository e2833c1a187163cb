//! The JVM. HotSpot describes its own structures, so its frames are walked and named from a copy of the stack and its memory.
//!
//! `layout` finds where things are, from `vm_structs`. `unwind` takes a `step` from one `blob` of code to the next, and `frames` names each
//! from its `method`. Workers read those, in `jobs`, and `cache` keeps them. Any other JVM is left to a perf map.

mod blob;
mod cache;
mod compressed;
#[cfg(any(test, fuzzing))]
pub mod fake;
mod flow;
mod frames;
mod instructions;
mod jobs;
mod layout;
mod memory;
mod method;
mod step;
#[cfg(test)]
mod tests;
mod unwind;
mod vm_structs;

use anyhow::Result;

use self::frames::{Jvms, NAME};
use self::jobs::{ReadBlobs, ReadLayout, ReadMethods};
use self::vm_structs::Exports;
use super::interface::{FrameSource, Remedy, Runtime, TakeMap, exported};
use crate::stack::elf::Elf;
use crate::worker::Handler;

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        exported(file, "JNI_CreateJavaVM")?;
        postcard::to_stdvec(&Exports::of(file)).ok()
    }

    fn frame_source(&self, _: TakeMap) -> Result<Option<Box<dyn FrameSource>>> {
        Ok(Some(Box::new(Jvms::default())))
    }

    fn jobs(&self) -> Vec<Handler> {
        vec![
            Handler::of::<ReadLayout>(),
            Handler::of::<ReadBlobs>(),
            Handler::of::<ReadMethods>(),
        ]
    }

    /// Only `ObjectMonitor::enter` tells a wait for a monitor from any other wait at that line.
    fn names_its_waits(&self) -> bool {
        true
    }

    fn without_perf_map(&self, pid: u32) -> Option<Remedy> {
        let remedy = format!(
            "the Java frames of process {pid} have no names: start it with `-XX:+PreserveFramePointer`, and run `jcmd {pid} Compiler.perfmap` before the profile ends"
        );
        Some(("java_names", remedy))
    }

    fn lock_frames(&self) -> &[&str] {
        &[
            "monitor::enter",
            "monitorenter",
            "reentrantlock",
            "reentrantreadwritelock",
            "stampedlock",
        ]
    }

    fn idle_frames(&self) -> &[&str] {
        &[
            "compilequeue::get",
            "vmthread::wait_for_operation",
            "vmthread::loop",
            "gangworker::",
            "workerthread::run",
            "concurrentgcthread::run",
            "watcherthread::",
            "jvm_waitforreferencependinglist",
        ]
    }
}
