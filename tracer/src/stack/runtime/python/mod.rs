//! CPython. Its frames are on the heap: the hooks walk those of a running thread, and a worker those of a sleeping one.

mod asyncio;
mod code;
mod frames;
mod layout;
mod lines;
mod objects;
mod tasks;

use anyhow::Result;
use tracer_common::python::Interpreter;

use self::asyncio::ReadTasks;
use self::code::{ReadCodes, ReadStack};
use self::frames::{NAME, Pythons, UNAVAILABLE};
use self::layout::Layout;
use super::hooks::MAX_IMAGES;
use super::interface::{FrameSource, HookMap, Remedy, Runtime, TakeMap, exported};
use crate::stack::elf::Elf;
use crate::worker::Handler;

const INTERPRETERS: &str = "PYTHONS";

pub struct CPython;

impl Runtime for CPython {
    fn name(&self) -> &'static str {
        NAME
    }

    fn idle_frames(&self) -> &[&str] {
        &["_run_once (asyncio/"]
    }

    fn interpreter_lock_frames(&self) -> &[&str] {
        &["[waiting for the gil]"]
    }

    fn pool_frames(&self) -> &[&str] {
        &["acquire (threading.py"]
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        exported(file, "Py_GetVersion")?;
        postcard::to_stdvec(&Layout::of(file, |name| exported(file, name))).ok()
    }

    fn hook_maps(&self, threads: u32) -> Vec<HookMap> {
        vec![
            HookMap::hash::<Interpreter>(INTERPRETERS, MAX_IMAGES),
            HookMap::array::<u64>("PYTHON_THREADS", threads),
        ]
    }

    fn frame_source(&self, take_map: TakeMap) -> Result<Option<Box<dyn FrameSource>>> {
        Ok(Some(Box::new(Pythons::new(take_map(INTERPRETERS)?)?)))
    }

    fn jobs(&self) -> Vec<Handler> {
        vec![
            Handler::of::<ReadStack>(),
            Handler::of::<ReadCodes>(),
            Handler::of::<ReadTasks>(),
        ]
    }

    fn in_recording(&self) -> Option<Remedy> {
        let reason =
            "a recording doesn't hold Python's frames: profile the live process to see them";
        Some((UNAVAILABLE, reason.into()))
    }
}
