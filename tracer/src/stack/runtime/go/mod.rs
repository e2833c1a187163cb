//! Go. Its frames are native, but it has a table of its own to unwind and name them.

mod goroutines;
mod table;

use anyhow::Result;

use self::goroutines::{FindLayout, Goroutines, NAME, ReadGoroutine, minor_version};
pub use self::table::FunctionTable;
use super::hooks::MAX_IMAGES;
use super::interface::{FrameSource, HookMap, Runtime, TakeMap};
use crate::stack::elf::Elf;
use crate::worker::Handler;

const LAYOUTS: &str = "GO_LAYOUTS";

pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        NAME
    }

    fn library_prefixes(&self) -> &[&str] {
        &[
            "runtime.",
            "runtime/",
            "internal/",
            "syscall.",
            "os.",
            "io.",
            "bufio.",
            "net.",
            "net/",
            "sync.",
            "time.",
        ]
    }

    fn idle_frames(&self) -> &[&str] {
        &[
            "runtime.findrunnable",
            "runtime.stopm",
            "runtime.stoplockedm",
            "runtime.sysmon",
            "runtime.templatethread",
            "runtime.notetsleepg",
        ]
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        table::is_go(file).then(|| Vec::from_iter(minor_version(file)))
    }

    fn hook_maps(&self, _threads: u32) -> Vec<HookMap> {
        vec![HookMap::hash::<tracer_common::go::Layout>(
            LAYOUTS, MAX_IMAGES,
        )]
    }

    fn frame_source(&self, take_map: TakeMap) -> Result<Option<Box<dyn FrameSource>>> {
        Ok(Some(Box::new(Goroutines::new(take_map(LAYOUTS)?)?)))
    }

    fn jobs(&self) -> Vec<Handler> {
        vec![Handler::of::<FindLayout>(), Handler::of::<ReadGoroutine>()]
    }

    fn has_function_table(&self) -> bool {
        true
    }

    /// From a goroutine's stack to its thread's own, as in `systemstack`.
    fn switches_stacks(&self) -> bool {
        true
    }
}
