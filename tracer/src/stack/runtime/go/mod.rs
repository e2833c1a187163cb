//! Go. Its frames are native, but it has a table of its own to unwind and name them.
//!
//! `goroutines` leads a sample to the goroutine that its thread has left. The rest is for goroutines that are on no thread: `looks` has a worker take
//! a `census`, which reads each one that is `parked` into a `roll`, and infers the `holders` of their locks and `pools` from the program's `code`.

mod census;
mod code;
mod goroutines;
mod holders;
mod instructions;
mod looks;
mod parked;
mod pools;
mod roll;
mod table;

use anyhow::Result;

use self::census::Census;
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
            "context.",
            "crypto/",
            "database/sql.",
            "encoding/",
            "os/",
            "golang.org/x/sync/",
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

    fn collector_frames(&self) -> &[&str] {
        &["runtime.gcassistalloc", "runtime.gcbgmarkworker"]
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
        vec![
            Handler::of::<FindLayout>(),
            Handler::of::<ReadGoroutine>(),
            Handler::of::<Census>(),
        ]
    }

    fn has_function_table(&self) -> bool {
        true
    }

    /// From a goroutine's stack to its thread's own, as in `systemstack`.
    fn switches_stacks(&self) -> bool {
        true
    }
}
