//! The history's tracks as the script's rows, and the culprits that link to them.

use foldhash::HashMap;
use serde::Serialize;

use super::directory::Directory;
use super::series::{Grid, Parts, Series};
use crate::analysis::{Member, Track, is_batch};
use crate::model::{
    By, Cause, Cgroup, Field, Figures, Pid, ProcessGroup, Reason, Relation, SortKey,
};
use crate::render::process_group::{self, named};
use crate::text::escaped;
use crate::text::units::counted;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    name: String,
    id: Option<u32>,
    host: usize,
    cgroup: Option<String>,
    pod: Option<String>,
    /// The row of a thread's process.
    parent: Option<usize>,
    /// What selects it in `report`, if anything does.
    flag: Option<String>,
    note: Option<&'static str>,
    /// By column.
    pub figures: Vec<Series>,
    /// By the bucket's upper bound.
    waits: Parts,
    /// These two are by culprit.
    waited_for: Parts,
    woken_by: Parts,
    slept_on: Parts,
}

/// Whom or what a wait went to.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Culprit {
    name: String,
    row: Option<usize>,
    /// Of one process. The script sums a family's members where they took alike.
    family: Option<Kinship>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Kinship {
    comm: String,
    /// Such as `(started by backup.sh 7)`.
    head: String,
    /// A worker that computes is not summed with those that answer.
    computes: bool,
}

impl<'a> Directory<'a> {
    pub fn rows(&self, keys: &[SortKey], grid: &Grid) -> (Vec<Row>, Vec<Culprit>) {
        let (mut culprits, mut by_cause, mut by_look) = (
            Vec::new(),
            std::collections::BTreeMap::new(),
            HashMap::default(),
        );
        let mut culprit = |host: usize, cause: &'a Cause| {
            *by_cause.entry((host, cause)).or_insert_with(|| {
                *by_look
                    .entry(self.culprit(host, cause))
                    .or_insert_with_key(|culprit| {
                        culprits.push(culprit.clone());
                        culprits.len() as u64 - 1
                    })
            })
        };
        let mut rows = Vec::new();
        for &(host, member, track) in &self.tracks {
            let mut row = self.label(host, member, track);
            row.figures.resize_with(keys.len(), Series::default);
            for (place, cell) in track.cells.iter() {
                let slice = grid.index(place);
                (row.figures.iter_mut().zip(keys))
                    .for_each(|(series, key)| series.add(slice, key.figure(cell)));
                (cell.latency.buckets().iter())
                    .for_each(|&(bound_ns, count)| row.waits.add(bound_ns, slice, count));
                let Some(blame) = &cell.blame else { continue };
                for (parts, shares) in [
                    (&mut row.waited_for, &blame.waited_for),
                    (&mut row.woken_by, &blame.woken_by),
                ] {
                    (shares.ranked().into_iter())
                        .for_each(|(cause, ns)| parts.add(culprit(host, cause), slice, ns));
                }
                (0..)
                    .zip(blame.slept_on)
                    .for_each(|(kind, ns)| row.slept_on.add(kind, slice, ns));
            }
            rows.push(row);
        }
        (rows, culprits)
    }

    fn culprit(&self, host: usize, cause: &Cause) -> Culprit {
        let Some(mut group) = ProcessGroup::of_cause(cause) else {
            return Culprit {
                name: reason(cause).into(),
                row: None,
                family: None,
            };
        };
        let row = self.rows_of(host, &group).first().copied();
        let is_folded = row.is_none_or(|row| self.tracks[row].2.count > 1);
        if is_folded && group.relation() == Some(Relation::ShortLived) {
            (group.pids, group.count) = (Vec::new(), None);
        }
        let family = group
            .pid()
            .and(group.family.as_ref())
            .map(|family| Kinship {
                comm: escaped(&group.comm).into(),
                computes: row.is_some_and(|row| computes(self.tracks[row].2)),
                head: escaped(&format!(
                    "({}){}",
                    process_group::started_by(family),
                    process_group::in_pod(group.cgroup.as_ref())
                ))
                .into(),
            });
        Culprit {
            name: escaped(&named(&group)).into(),
            row,
            family,
        }
    }

    /// A row with no figures.
    fn label(&self, host: usize, member: &Member, track: &Track) -> Row {
        let group = ProcessGroup {
            comm: track.name.clone(),
            cgroup: track.cgroup.clone(),
            pids: Vec::from_iter(track.id.filter(|_| track.count == 1).map(Pid)),
            count: Some(track.count),
            family: track.family.clone(),
            is_mixed: false,
        };
        let (name, flag) = match member {
            Member::Others => (format!("({})", counted(track.count, "other")), None),
            Member::OtherThreads(_) => {
                (format!("({})", counted(track.count, "other thread")), None)
            }
            Member::Thread(_, tid, _) => (track.name.to_string(), Some(format!("-t {tid}"))),
            // A flag would take in more than the row has.
            Member::Fold(..) if track.count > 1 => (process_group::processes(&group), None),
            Member::Group(_) if self.by == By::Cgroup => (
                track
                    .cgroup
                    .as_ref()
                    .map_or(&track.name, Cgroup::name)
                    .to_string(),
                None,
            ),
            _ => (track.name.to_string(), Some(process_group::flag(&group))),
        };
        let cgroup = track
            .cgroup
            .as_ref()
            .filter(|cgroup| **cgroup.name() != name);
        Row {
            name: escaped(&name).into(),
            id: group.pid().map(|pid| pid.0),
            host,
            cgroup: cgroup.map(|path| escaped(path).into()),
            pod: cgroup.and_then(|it| Some(escaped(it.pod.as_ref()?.whole()).into())),
            parent: member
                .parent()
                .and_then(|key| self.position(host, &Member::Process(key))),
            flag: flag.map(|flag| escaped(&flag).into()),
            note: match () {
                () if track.is_partial => Some("its earlier time is among the others"),
                () if track.has_exited && track.count == 1 => Some("exited"),
                () => None,
            },
            ..Row::default()
        }
    }
}

fn reason(cause: &Cause) -> &'static str {
    match cause {
        Cause::Reason(Reason::Throttled) => "a CPU quota",
        Cause::Reason(Reason::Idle) => "an idle CPU, waking up",
        Cause::Reason(Reason::Timer) => "timers",
        Cause::Reason(Reason::Interrupt) => "interrupts",
        Cause::Reason(Reason::StillAsleep) => "nobody: it outlasted an interval",
        _ => "others",
    }
}

fn computes(track: &Track) -> bool {
    is_batch(
        track.sum(Figures::active_ns),
        track.sum(|cell| cell.or_zero(Field::VoluntarySwitches)),
    )
}
