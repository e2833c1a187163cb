//! Spans from branch stacks: Intel LBR, AMD BRS and LbrExtV2, Arm BRBE.

use anyhow::Result;
use perf_event_open_sys::bindings as abi;

use super::span::{Ending, Origin, RecordingStats, Span};
use crate::perf::attr::{Attr, SAMPLE_BRANCH_STACK};
use crate::perf::maps::{FileKind, Maps};
use crate::perf::record::{BranchEntry, Sample};

/// Whether an event records every branch. Between two calls, say, lies no straight run.
pub(super) fn records_every_branch(attr: &Attr) -> bool {
    let has = |flag: u32| attr.branch_sample_type & u64::from(flag) != 0;
    attr.has(SAMPLE_BRANCH_STACK)
        && has(abi::PERF_SAMPLE_BRANCH_ANY)
        && !has(abi::PERF_SAMPLE_BRANCH_CALL_STACK)
}

/// Visits the spans of one sample, oldest first. What ran between two samples is unknown.
pub(super) fn spans(
    sample: &Sample,
    maps: &Maps,
    stats: &mut RecordingStats,
    mut visit: impl FnMut(Span) -> Result<()>,
) -> Result<()> {
    if !records_every_branch(&sample.event.attr) {
        return Ok(());
    }
    stats.samples += 1;
    let (pid, tid) = sample.task.map(|task| (task.pid, task.tid)).unzip();
    let origin = Origin {
        pid,
        tid,
        cpu: sample.cpu,
        time_ns: sample.time_ns,
    };
    // A half that the recorder may not see is 0, and so is an entry that was never filled.
    let mut first = 0;
    for entry in sample.branches() {
        stats.entries += 1;
        stats.non_empty_entries += u64::from(entry.from != 0 || entry.to != 0);
        if first != 0 && entry.from != 0 {
            let ending = ending(&entry, maps, pid.unwrap_or(0));
            visit(Span {
                origin,
                first,
                last: entry.from,
                ending,
                mispredicted: entry.mispredicted,
            })?;
        }
        first = entry.to;
    }
    Ok(())
}

fn ending(entry: &BranchEntry, maps: &Maps, pid: u32) -> Ending {
    let in_kernel = |address: u64| {
        address >> 63 != 0
            || maps
                .find(pid, address)
                .is_some_and(|mapping| mapping.file.kind != FileKind::User)
    };
    if entry.is_exception {
        Ending::DidNotRun
    } else if (entry.to == 0 || in_kernel(entry.to)) && !in_kernel(entry.from) {
        Ending::RanIfSystemCall
    } else {
        Ending::RanIfBranch
    }
}
