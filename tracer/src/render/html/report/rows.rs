//! The history's tracks as the script's rows, and the culprits that link to them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use super::directory::Directory;
use super::series::{Grid, Parts, Series};
use crate::analysis::{Member, Part, Role, Track, gather, is_batch};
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
    /// Of one process that belongs with others. The script sums those that have the same.
    family: Option<Family>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Family {
    /// Tells it from other groups of one name and head.
    group: usize,
    comm: String,
    /// Such as `(started by backup.sh 7)`.
    head: String,
}

/// Processes that held others up or woke them, and for how long in the whole recording.
struct Gathered<'a> {
    group: ProcessGroup,
    causes: Vec<&'a Cause>,
    is_batch: bool,
    ns: u64,
}

impl Part for Gathered<'_> {
    fn group(&mut self) -> &mut ProcessGroup {
        &mut self.group
    }

    fn size(&self) -> u64 {
        self.ns
    }

    fn add(&mut self, other: Self) {
        self.causes.extend(other.causes);
        self.ns = self.ns.saturating_add(other.ns);
    }

    fn role(&self) -> Role {
        Role {
            is_batch: self.is_batch,
            is_own: false,
        }
    }
}

impl<'a> Directory<'a> {
    pub fn rows(&self, keys: &[SortKey], grid: &Grid) -> (Vec<Row>, Vec<Culprit>) {
        let (mut culprits, mut by_cause, mut by_look) =
            (Vec::new(), BTreeMap::new(), HashMap::default());
        let groups = self.groups();
        let mut culprit = |host: usize, cause: &'a Cause| {
            *by_cause.entry((host, cause)).or_insert_with(|| {
                *by_look
                    .entry(self.culprit(host, cause, groups.get(&(host, cause)).copied()))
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
                (row.figures.iter_mut().zip(keys)).for_each(|(series, &key)| {
                    series.add(
                        slice,
                        key.figure(cell).or((key == SortKey::Rss).then_some(0)),
                    )
                });
                (cell.latency.buckets().iter())
                    .for_each(|&(bound_ns, count)| row.waits.add(bound_ns, slice, count));
                let Some(blame) = &cell.blame else { continue };
                for (parts, shares) in [
                    (&mut row.waited_for, &blame.waited_for),
                    (&mut row.woken_by, &blame.woken_by),
                ] {
                    // A sleep that goes on has not been ended by anybody, and idle threads would swamp the rest.
                    (shares.ranked().into_iter())
                        .filter(|it| *it.0 != Cause::Reason(Reason::StillAsleep))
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

    /// The number of the group of each culprit that belongs with others.
    fn groups(&self) -> BTreeMap<(usize, &'a Cause), usize> {
        let mut hosts: BTreeMap<usize, BTreeMap<&Cause, u64>> = BTreeMap::new();
        for &(host, _, track) in &self.tracks {
            let sums = hosts.entry(host).or_default();
            for blame in track
                .cells
                .iter()
                .filter_map(|(_, cell)| cell.blame.as_ref())
            {
                for (cause, ns) in [blame.waited_for.ranked(), blame.woken_by.ranked()].concat() {
                    let sum = sums.entry(cause).or_default();
                    *sum = sum.saturating_add(ns);
                }
            }
        }
        let mut groups = BTreeMap::new();
        for (host, sums) in hosts {
            let parts = sums.into_iter().filter_map(|(cause, ns)| {
                let group = ProcessGroup::of_cause(cause)?;
                let rows = self.rows_of(host, &group);
                let is_batch = rows
                    .first()
                    .is_some_and(|&row| computes(self.tracks[row].2));
                Some(Gathered {
                    group,
                    causes: vec![cause],
                    is_batch,
                    ns,
                })
            });
            let several = gather(parts).into_iter().filter(|it| it.causes.len() > 1);
            for (number, it) in several.enumerate() {
                groups.extend(it.causes.into_iter().map(|cause| ((host, cause), number)));
            }
        }
        groups
    }

    fn culprit(&self, host: usize, cause: &Cause, number: Option<usize>) -> Culprit {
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
            .zip(number)
            .map(|(family, number)| Family {
                group: number,
                comm: escaped(&group.comm).into(),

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

        _ => "others",
    }
}

fn computes(track: &Track) -> bool {
    is_batch(
        track.sum(Figures::active_ns),
        track.sum(|cell| cell.or_zero(Field::VoluntarySwitches)),
    )
}
