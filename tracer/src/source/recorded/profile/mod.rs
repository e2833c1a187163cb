//! A recording's time off the CPU, by stack.

mod join;

use anyhow::Result;

use self::join::Frame;
use crate::model::{Field, Name, Profile, Selection, Spans, Stack, no_stack};
use crate::perf::Reader;
use crate::perf::maps::FileKind;
use crate::stack::{Modules, SymbolTable};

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
    let mut namer = Namer {
        modules: Modules::new(),
        kernel: joined.is_from_this_boot.then(SymbolTable::of_kernel),
    };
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
                .map(|frame| namer.name(frame, waits.pid.0))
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

impl Frame {
    fn is_in_kernel(&self) -> bool {
        self.place
            .as_ref()
            .map_or(self.address >> 63 != 0, |(file, _)| {
                file.kind != FileKind::User
            })
    }
}

struct Namer {
    modules: Modules,
    /// Only if the running kernel is the one that was recorded.
    kernel: Option<SymbolTable>,
}

impl Namer {
    /// A file on this machine names a frame only if a build id, or the boot, shows that it is the same.
    fn name(&mut self, frame: &Frame, pid: u32) -> Name {
        if frame.is_in_kernel()
            && let Some(name) = self
                .kernel
                .as_ref()
                .and_then(|table| table.name(frame.address.wrapping_sub(1)))
        {
            return name.into();
        }
        match &frame.place {
            None => format!("[anonymous]+{:#x}", frame.address).into(),
            Some((file, offset))
                if file.kind == FileKind::User
                    && (file.build_id.is_some() || self.kernel.is_some()) =>
            {
                self.modules.name(file, pid, offset.wrapping_sub(1))
            }
            Some((file, offset)) => format!(
                "{}+{offset:#x}",
                file.path().file_name().unwrap_or_default().display()
            )
            .into(),
        }
    }
}
