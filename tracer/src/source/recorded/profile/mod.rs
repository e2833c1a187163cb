//! A recording's time off the CPU, by stack.

mod join;

use anyhow::Result;

use crate::model::{Field, Profile, Selection, Spans, Stack, no_stack};
use crate::perf::Reader;
use crate::stack::{Frame, Namer};

pub(crate) struct Options {
    /// Only waits that are at least this long.
    pub min_ns: u64,
    pub with_kernel: bool,
    pub with_user: bool,
}

pub(crate) fn import(
    reader: &mut Reader,
    selection: &Selection,
    options: &Options,
) -> Result<Profile> {
    let joined = join::waits(reader, selection.tree, options.min_ns)?;
    let mut namer = Namer::recorded(joined.is_from_this_boot);
    let mut profile = Profile {
        length_ns: joined.length_ns,
        ..Profile::default()
    };
    profile.health.lost.transitions = reader.lost();
    for waits in joined.waits {
        let is_named = selection.names_process(waits.pid, waits.in_tree)
            || selection.tids.contains(&waits.tid);
        if !is_named || !selection.admits(&waits.process_comm, None) {
            continue;
        }
        let is_wanted = |frame: &&Frame| {
            if frame.is_in_kernel() {
                options.with_kernel
            } else {
                options.with_user
            }
        };
        let frames = waits.stack.as_ref().map(|stack| {
            let wanted = stack.iter().rev().filter(is_wanted);
            wanted
                .map(|frame| {
                    let frame = namer.settle(frame.clone(), (waits.pid.0, 0));
                    namer.name(&frame)
                })
                .collect::<Vec<_>>()
        });
        profile.stacks.push(Stack {
            pid: waits.pid,
            tid: waits.tid,
            comm: waits.comm,
            state: Field::STATES[waits.state.index()],
            spans: Spans {
                ns: waits.ns,
                count: waits.count,
                longest_ns: waits.max_ns,
            },
            is_estimate: false,
            frames: match frames {
                None => no_stack("began before the recording"),
                Some(frames) if frames.is_empty() => no_stack("not recorded"),
                Some(frames) => frames,
            },
            waker: Vec::new(),
            is_idle: false,
        });
    }
    Ok(profile)
}
