//! Paths as a tree, in which each branch says whom the one above it waited for.

use super::words;
use crate::model::explanation::{OnKind, Path, Step};

pub struct Branch<'a> {
    pub ns: u64,
    pub words: String,
    /// Missing for the sum of those that are too small.
    pub step: Option<&'a Step>,
    pub below: Vec<Self>,
}

/// Each has at least `least_share` of the whole. With `names_subjects`, the first step of a path says whose it is.
pub fn of(paths: &[Path], names_subjects: bool, least_share: f64) -> Vec<Branch<'_>> {
    let whole_ns: f64 = paths.iter().map(|path| path.ns as f64).sum();
    level(
        paths.iter().collect(),
        0,
        names_subjects,
        whole_ns * least_share,
    )
}

/// The steps at `depth`, of paths that share their earlier branches.
fn level(paths: Vec<&Path>, depth: usize, names_subjects: bool, least_ns: f64) -> Vec<Branch<'_>> {
    let mut places = foldhash::HashMap::default();
    let mut groups: Vec<(Vec<&Path>, u64)> = Vec::new();
    for path in paths {
        let step = &path.steps[depth];
        let next =
            (path.steps.get(depth + 1)).map(|next| (next.group.family, words::channel(step)));
        let place = *places
            .entry((step.likeness(), next))
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Default::default);
        groups[place].0.push(path);
        groups[place].1 = groups[place].1.saturating_add(path.ns);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.1));
    let rest = groups.split_off(groups.partition_point(|group| group.1 as f64 >= least_ns));
    let rest_ns = rest
        .iter()
        .fold(0, |sum, group| group.1.saturating_add(sum));
    let rest = ((rest_ns > 0 && rest_ns as f64 >= least_ns) || groups.is_empty()).then(|| Branch {
        ns: rest_ns,
        words: "in smaller parts".into(),
        step: None,
        below: Vec::new(),
    });
    let branches = groups.into_iter().map(|(paths, ns)| {
        let (step, next) = (&*paths[0].steps[depth], paths[0].steps.get(depth + 1));
        let subject = match names_subjects {
            true => format!("{}: ", words::process(&step.group)),
            false => String::new(),
        };
        Branch {
            ns,
            words: subject + &next.map_or_else(|| words::doing(step), |next| waiting(step, next)),
            step: Some(step),
            below: next.map_or_else(Vec::new, |_| level(paths, depth + 1, false, least_ns)),
        }
    });
    branches.chain(rest).collect()
}

fn waiting(step: &Step, next: &Step) -> String {
    let whom = words::other(&next.group, &step.group);
    match words::channel(step) {
        Some(queue) if step.is_on(OnKind::Queue) => {
            format!("waiting {queue}, while {}", words::workers(step))
        }
        Some(channel) if step.task.is_some() => {
            format!("waiting {channel}, behind a task (inferred) that was")
        }
        Some(channel) if channel.starts_with("on") => format!("waiting for {whom}, {channel}"),
        Some(channel) => format!("waiting for {whom} {channel}"),
        None => format!("waiting for {whom}"),
    }
}
