//! Marks the threads of a process tree. From then on, the hooks pass the mark on at each birth.

use std::collections::HashSet;

use tracer_common::abi::mark;

use super::slots::Slots;
use crate::model::tree::descendants;
use crate::model::{Pid, Selection, Tid};

/// Marks `root` and its descendants. Returns whether any thread lacked the mark.
pub fn mark_descendants(slots: &Slots, root: Pid) -> bool {
    let threads: Vec<_> = slots.living().collect();
    let processes = threads.iter().map(|(_, thread)| (thread.ppid, thread.pid));
    let members: HashSet<_> = descendants([root.0], processes, |&pid| pid)
        .into_iter()
        .collect();
    let mut found_more = false;
    for (slot, thread) in threads {
        if members.contains(&thread.pid) && thread.mark != mark::MEMBER {
            slots.mark(slot, mark::MEMBER);
            found_more = true;
        }
    }
    found_more
}

/// Marks the threads that `-p` and `-t` name. Returns whether any lacked a mark.
pub fn mark_named(slots: &Slots, selection: &Selection) -> bool {
    let named = slots.living().filter(|(_, thread)| {
        let is_named =
            selection.pids.contains(&Pid(thread.pid)) || selection.tids.contains(&Tid(thread.tid));
        is_named && thread.mark == mark::NONE
    });
    named
        .map(|(slot, _)| slots.mark(slot, mark::WATCHED))
        .count()
        > 0
}

/// Marks this process's threads, so that the hooks know its workers from their birth, and its command if it `launches` one.
/// Returns whether it could.
pub fn mark_own(slots: &Slots, launches: bool) -> bool {
    let own = slots
        .living()
        .filter(|(_, thread)| thread.pid == std::process::id());
    let mark = if launches {
        mark::LAUNCHER
    } else {
        mark::TRACER
    };
    own.map(|(slot, _)| slots.mark(slot, mark)).count() > 0
}
