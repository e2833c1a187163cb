//! Finds a task's cgroup, and records its path for the reader.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use tracer_common::abi::{ABSENT, CgroupName, Identity, MEMORY_HIERARCHY};

use super::read::probe_read;
use crate::atomic::publish;
use crate::config::layout;
use crate::maps::CGROUP_NAMES;

/// A cgroup below this depth has no path.
const MAX_DEPTH: u32 = 32;

/// A name is filled in where it lies, since one would take half the stack.
static BLANK: CgroupName = CgroupName {
    ready: 0,
    parent: 0,
    name: [0; 256],
};

/// Notes the task's cgroups, in the hierarchies that have the cpu and the memory controller.
#[inline(always)]
pub fn identify(who: &mut Identity, task: u64) {
    if layout!(task_cgroups) == ABSENT {
        return;
    }
    let set = probe_read(task, layout!(task_cgroups));
    who.cgroup = record(match layout!(css_set_cpu) {
        ABSENT => probe_read(set, layout!(css_set_dfl_cgrp)),
        cpu => probe_read(probe_read(set, cpu), layout!(css_cgroup)),
    });
    if layout!(css_set_memory) != ABSENT {
        let state = probe_read(set, layout!(css_set_memory));
        who.memory_cgroup = record_in(probe_read(state, layout!(css_cgroup)), MEMORY_HIERARCHY);
    }
}

/// Records the path of a `struct cgroup`, and returns its id. That of 0 is 0.
#[inline(always)]
pub fn record(cgroup: u64) -> u64 {
    record_in(cgroup, 0)
}

/// The same, with the bits of `hierarchy` in each id.
#[inline(always)]
fn record_in(cgroup: u64, hierarchy: u64) -> u64 {
    if cgroup == 0 {
        return 0;
    }
    let mut ancestor = cgroup;
    for _ in 0..=MAX_DEPTH {
        ancestor = record_name(ancestor, hierarchy);
        if ancestor == 0 {
            break;
        }
    }
    id_of(cgroup) | hierarchy
}

/// Returns the parent if its name may be needed too, and otherwise 0.
///
/// The verifier walks an exported function once, and any other again for each call.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn record_name(cgroup: u64, hierarchy: u64) -> u64 {
    let id = id_of(cgroup) | hierarchy;
    let known = CGROUP_NAMES.get_ptr(id).is_some();
    let blank: &CgroupName = &BLANK;
    if known || CGROUP_NAMES.insert(id, blank, BPF_NOEXIST.into()).is_err() {
        return 0;
    }
    let Some(entry) = CGROUP_NAMES.get_ptr_mut(id) else {
        return 0;
    };
    // SAFETY: this program made the entry, and the reader leaves it alone until it is ready.
    let entry = unsafe { &mut *entry };
    let name: u64 = probe_read(
        probe_read(cgroup, layout!(cgroup_kn)),
        layout!(kernfs_node_name),
    );
    let size = entry.name.len() as u32;
    // SAFETY: the helper accepts any source address, and writes at most `size` bytes.
    unsafe { bpf_probe_read_kernel_str(entry.name.as_mut_ptr().cast(), size, name as *const _) };
    // The parent is given as a css, which is a cgroup's first member.
    let parent = probe_read(cgroup, layout!(cgroup_parent));
    entry.parent = if parent == 0 {
        0
    } else {
        id_of(parent) | hierarchy
    };
    publish(&mut entry.ready, 1);
    parent
}

#[inline(always)]
fn id_of(cgroup: u64) -> u64 {
    probe_read(
        probe_read(cgroup, layout!(cgroup_kn)),
        layout!(kernfs_node_id),
    )
}
