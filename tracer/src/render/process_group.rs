//! How a sentence or a command names a process group. The names are not yet escaped.

use crate::model::{Cgroup, Family, ProcessGroup, Relation};
use crate::text::quoted;

/// Up to this many processes that last are named by their pids.
const LISTED_PIDS: u64 = 4;

/// Such as `redis (812) in container shop/cart-0/redis`.
pub fn named(group: &ProcessGroup) -> String {
    let is_writeback = group.pids.is_empty() && &*group.comm == ProcessGroup::WRITEBACK;
    match &group.cgroup {
        Some(cgroup) if group.is_cgroup() => cgroup.title(),
        None if is_writeback => "the kernel's writeback".into(),
        Some(cgroup) if is_writeback => format!("writeback for {}", cgroup.title()),
        _ if group.count == Some(0) => "an unknown thread".into(),
        cgroup => processes(group) + &in_pod(cgroup.as_ref()),
    }
}

/// What follows the name of a process that is in a pod. It is empty for any other.
pub fn in_pod(cgroup: Option<&Cgroup>) -> String {
    let pod = cgroup.and_then(|cgroup| cgroup.pod.as_ref());
    pod.map_or(String::new(), |pod| format!(" in {}", pod.title()))
}

/// Such as `redis (812)`, `yes ×2 (14, 15)`, `yes ×9 (14, 15, 16, 17, …)` or `gzip ×33 (started by backup.sh 7)`.
pub fn processes(group: &ProcessGroup) -> String {
    let comm = &group.comm;
    if let Some(pid) = group.pid() {
        return format!("{comm} ({pid})");
    }
    let name = counted(group);
    let has_every_pid = group.count == Some(group.pids.len() as u64);
    match &group.family {
        Some(family)
            if family.relation == Relation::ShortLived
                || !has_every_pid
                || group.count > Some(LISTED_PIDS) =>
        {
            format!("{name} ({})", started_by(family))
        }
        _ if group.pids.is_empty() => name,
        _ => {
            let pids = group.pids.iter().take(LISTED_PIDS as usize);
            let mut pids: Vec<_> = pids.map(ToString::to_string).collect();
            if group.count > Some(pids.len() as u64) {
                pids.push("…".into());
            }
            format!("{name} ({})", pids.join(", "))
        }
    }
}

pub fn started_by(family: &Family) -> String {
    format!(
        "started by {} {}",
        family.comm.as_deref().unwrap_or("process"),
        family.pid
    )
}

/// A shorter name, for a process group that the same paragraph has named in full.
pub fn named_again(group: &ProcessGroup) -> String {
    match (group.pid(), &group.cgroup) {
        (Some(_), _) => processes(group),
        (None, Some(cgroup)) if group.is_cgroup() && cgroup.pod.is_some() => cgroup.title(),
        _ => counted(group),
    }
}

fn counted(group: &ProcessGroup) -> String {
    let comm = &group.comm;
    match group.count {
        _ if group.is_mixed => format!("{comm} and other programs"),
        Some(count @ 2..) => format!("{comm} ×{count}"),
        _ => comm.to_string(),
    }
}

/// The flag that selects a process group.
pub fn flag(group: &ProcessGroup) -> String {
    let pids: Vec<_> = group.pids.iter().map(ToString::to_string).collect();
    let by_name = format!(
        "--comm {}",
        quoted(&format!("^{}$", regex_lite::escape(&group.comm)))
    );
    match &group.family {
        // `--pod` would also take the pods of a workload that has this one's name.
        _ if group.is_cgroup() => format!("-G {}", quoted(&group.comm)),
        _ if group.pid().is_some() => format!("-p {}", pids[0]),
        _ if group.count == Some(pids.len() as u64) && pids.len() <= 8 => {
            format!("-p {}", pids.join(","))
        }
        Some(family) => format!("--tree {} {by_name}", family.pid),
        None => by_name,
    }
}

/// Such as `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop().unwrap_or_default();
    match items.is_empty() {
        true => last,
        false => format!("{} and {last}", items.join(", ")),
    }
}
