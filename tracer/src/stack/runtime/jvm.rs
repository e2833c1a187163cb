//! The JVM. Its compiled code is named from a perf map.

use super::interface::{Remedy, Runtime, exported};
use crate::stack::elf::Elf;

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> &'static str {
        "jvm"
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        exported(file, "JNI_CreateJavaVM").map(|_| Vec::new())
    }

    fn without_perf_map(&self, pid: u32) -> Option<Remedy> {
        let remedy = format!(
            "the Java frames of process {pid} have no names: start it with `-XX:+PreserveFramePointer`, and run `jcmd {pid} Compiler.perfmap` before the profile ends"
        );
        Some(("java_names", remedy))
    }

    fn lock_frames(&self) -> &[&str] {
        &["monitor::enter", "monitorenter", "reentrantlock"]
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
