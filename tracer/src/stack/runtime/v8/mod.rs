//! V8, as Node embeds it. The native walk passes its frames by their frame pointers, and the hooks tell which function each belongs to.

mod cache;
mod code;
mod frames;
mod function;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod heap;
mod jobs;
mod layout;
mod positions;
#[cfg(test)]
mod tests;
mod weave;

use anyhow::Result;

use self::frames::{JavaScript, NAME};
use self::layout::Layout;
use super::hooks::MAX_IMAGES;
use super::interface::{FrameSource, HookMap, Remedy, Runtime, TakeMap, exported};
use crate::stack::elf::Elf;
use crate::worker::Handler;

const LAYOUTS: &str = "V8_LAYOUTS";

pub struct V8;

impl Runtime for V8 {
    fn name(&self) -> &'static str {
        NAME
    }

    fn idle_frames(&self) -> &[&str] {
        &["uv__io_poll", "platformworkerthread"]
    }

    fn collector_frames(&self) -> &[&str] {
        &[
            "heap::collectgarbage",
            "incrementalmarking::step",
            "incrementalmarking::advance",
        ]
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        exported(file, "node_module_register")?;
        postcard::to_stdvec(&Layout::of(file)).ok()
    }

    fn hook_maps(&self, _threads: u32) -> Vec<HookMap> {
        vec![HookMap::hash::<tracer_common::v8::Layout>(
            LAYOUTS, MAX_IMAGES,
        )]
    }

    fn frame_source(&self, take_map: TakeMap) -> Result<Option<Box<dyn FrameSource>>> {
        Ok(Some(Box::new(JavaScript::new(take_map(LAYOUTS)?)?)))
    }

    fn jobs(&self) -> Vec<Handler> {
        jobs::all()
    }

    /// Its builtins have no unwinding table, and keep frames as its compiled code does.
    fn keeps_frame_pointers(&self) -> bool {
        true
    }

    /// This is for a recording, and for a version that is not known.
    fn without_perf_map(&self, pid: u32) -> Option<Remedy> {
        let remedy = format!(
            "the JavaScript frames of process {pid} have no names: start it with `node --perf-basic-prof --interpreted-frames-native-stack`"
        );
        Some(("node_names", remedy))
    }
}
