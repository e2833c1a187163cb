//! V8, as Node embeds it. Its compiled code is named from a perf map.

use super::interface::{Remedy, Runtime, exported};
use crate::stack::elf::Elf;

pub struct V8;

impl Runtime for V8 {
    fn name(&self) -> &'static str {
        "v8"
    }

    fn idle_frames(&self) -> &[&str] {
        &["uv__io_poll", "platformworkerthread"]
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        exported(file, "node_module_register").map(|_| Vec::new())
    }

    /// Its builtins have no unwinding table, and keep frames as its compiled code does.
    fn keeps_frame_pointers(&self) -> bool {
        true
    }

    fn without_perf_map(&self, pid: u32) -> Option<Remedy> {
        let remedy = format!(
            "the JavaScript frames of process {pid} have no names: start it with `node --perf-basic-prof --interpreted-frames-native-stack`"
        );
        Some(("node_names", remedy))
    }
}
