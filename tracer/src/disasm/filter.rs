//! Which ranges the selection flags keep.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use glob::Pattern;

use super::code::Block;
use super::span::Origin;
use crate::perf::maps::MappedFile;

/// An empty list keeps all.
#[derive(Default)]
pub(crate) struct Filter {
    pub pids: BTreeSet<u32>,
    pub tids: BTreeSet<u32>,
    pub cpus: BTreeSet<u32>,
    pub time_ns: Option<RangeInclusive<u64>>,
    pub files: Vec<Pattern>,
    pub symbols: Vec<Pattern>,
}

impl Filter {
    pub(super) fn keeps_origin(&self, origin: Origin) -> Result<bool> {
        ensure!(
            self.cpus.is_empty() || origin.cpu.is_some(),
            "the recording doesn't say which CPU ran what: record with --sample-cpu"
        );
        ensure!(
            self.time_ns.is_none() || origin.time_ns.is_some(),
            "the recording's branches have no times"
        );
        let keeps = |wanted: &BTreeSet<u32>, id: Option<u32>| {
            wanted.is_empty() || id.is_some_and(|id| wanted.contains(&id))
        };
        let in_time = self
            .time_ns
            .as_ref()
            .zip(origin.time_ns)
            .is_none_or(|(wanted, time)| wanted.contains(&time));
        Ok(keeps(&self.pids, origin.pid)
            && keeps(&self.tids, origin.tid)
            && keeps(&self.cpus, origin.cpu)
            && in_time)
    }

    pub(super) fn keeps_file(&self, file: &MappedFile) -> bool {
        let names = || {
            [file.path().as_os_str()]
                .into_iter()
                .chain(file.path().file_name())
        };
        self.files.is_empty()
            || names().any(|name| matches_any(&self.files, &name.to_string_lossy()))
    }

    pub(super) fn keeps_symbol(&self, block: &Block) -> bool {
        self.symbols.is_empty()
            || block
                .symbol
                .as_ref()
                .is_some_and(|(name, _)| matches_any(&self.symbols, name))
    }
}

/// Names such as `[vdso]` and `operator*` also match as they are.
fn matches_any(patterns: &[Pattern], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.as_str() == name || pattern.matches(name))
}
