//! How a sentence or a command names a party. The names are not yet inert.

use crate::analysis::ProcessRef;
use crate::model::Tie;
use crate::text::quoted;

/// Up to this many processes that last are named by their pids.
const LISTED_PIDS: u64 = 4;

/// Such as `redis (812)`, `yes ×2 (14, 15)` or `gzip ×33 (started by backup.sh 7)`.
pub fn named(party: &ProcessRef) -> String {
    let comm = &party.comm;
    if party.is_cgroup() {
        return format!("cgroup {comm}");
    }
    if let Some(pid) = party.pid() {
        return format!("{comm} ({pid})");
    }
    let name = counted(party);
    let has_every_pid = party.count == Some(party.pids.len() as u64);
    match &party.family {
        Some(family)
            if family.tie == Tie::ShortLived
                || !has_every_pid
                || party.count > Some(LISTED_PIDS) =>
        {
            let head = family.comm.as_deref().unwrap_or("process");
            format!("{name} (started by {head} {})", family.pid)
        }
        _ if has_every_pid && !party.pids.is_empty() => {
            let pids: Vec<_> = party.pids.iter().map(ToString::to_string).collect();
            format!("{name} ({})", pids.join(", "))
        }
        _ => name,
    }
}

/// A shorter name, for a party that the same paragraph has named in full.
pub fn named_again(party: &ProcessRef) -> String {
    match party.pid() {
        Some(_) => named(party),
        None => counted(party),
    }
}

fn counted(party: &ProcessRef) -> String {
    let comm = &party.comm;
    match party.count {
        _ if party.is_mixed => format!("{comm} and other programs"),
        Some(count @ 2..) => format!("{comm} ×{count}"),
        _ => comm.to_string(),
    }
}

/// The flag that selects a party.
pub fn flag(party: &ProcessRef) -> String {
    let pids: Vec<_> = party.pids.iter().map(ToString::to_string).collect();
    let by_name = format!(
        "--comm {}",
        quoted(&format!("^{}$", regex_lite::escape(&party.comm)))
    );
    match &party.family {
        _ if party.is_cgroup() => format!("-G {}", quoted(&party.comm)),
        _ if party.pid().is_some() => format!("-p {}", pids[0]),
        _ if party.count == Some(pids.len() as u64) && pids.len() <= 8 => {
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
