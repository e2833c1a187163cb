//! The history's tracks as the script's rows, and the culprits that link to them.

use foldhash::HashMap;
use serde::Serialize;

use super::series::{Grid, Parts, Series};
use crate::analysis::{History, Member, ProcessRef, Track};
use crate::model::{By, Cause, Cgroup, Name, Pid, Reason, SortKey, Tie};
use crate::render::party::{self, named};
use crate::text::inert;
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
}

/// What a name in a finding, an episode or a row's blame is looked up by.
#[derive(PartialEq, Eq, Hash)]
enum Handle {
    Pid(u32),
    /// The head of a family of short-lived processes.
    Head(Pid),
}

pub struct Directory<'a> {
    tracks: Vec<(usize, &'a Member, &'a Track)>,
    hosts: Vec<&'a Name>,
    by: By,
    by_handle: HashMap<(usize, Handle), Vec<usize>>,
}

impl<'a> Directory<'a> {
    pub fn new(history: &'a History, by: By) -> Self {
        let mut tracks = Vec::new();
        for (index, host) in history.hosts.values().enumerate() {
            tracks.extend(
                host.tracks
                    .by_member
                    .iter()
                    .map(|(member, track)| (index, member, track)),
            );
        }
        tracks.sort_by_key(|&(host, member, _)| (host, member));
        let mut by_handle: HashMap<_, Vec<_>> = HashMap::default();
        for (row, &(host, member, track)) in tracks.iter().enumerate() {
            let handles = match member {
                Member::Process(key) => [Some(Handle::Pid(key.pid.0)), None],
                Member::Fold(_, head, _) => [track.id.map(Handle::Pid), head.map(Handle::Head)],
                _ => continue,
            };
            (handles.into_iter().flatten())
                .for_each(|handle| by_handle.entry((host, handle)).or_default().push(row));
        }
        Self {
            tracks,
            hosts: history.hosts.keys().collect(),
            by,
            by_handle,
        }
    }

    pub fn host(&self, name: &Name) -> usize {
        self.hosts.binary_search(&name).unwrap_or(0)
    }

    fn under(&self, host: usize, handle: Handle) -> impl Iterator<Item = usize> + Clone {
        self.by_handle
            .get(&(host, handle))
            .into_iter()
            .flatten()
            .copied()
    }

    /// The rows of a party's processes.
    pub fn rows_of(&self, host: usize, party: &ProcessRef) -> Vec<usize> {
        if matches!(self.by, By::Comm | By::Cgroup) {
            let key = party
                .cgroup
                .as_ref()
                .filter(|_| self.by == By::Cgroup)
                .map_or(&party.comm, |cgroup| &cgroup.path);
            let member = Member::Group(key.clone());
            return Vec::from_iter(self.position(host, &member));
        }
        let has_name = |&row: &usize| party.is_mixed || self.tracks[row].2.name == party.comm;
        let mut rows = Vec::new();
        for pid in &party.pids {
            // A pid may have been used twice, or its process may have called exec since.
            let holders = self.under(host, Handle::Pid(pid.0));
            let is_only = holders.clone().count() == 1;
            rows.extend(holders.filter(|row| is_only || has_name(row)));
        }
        let has_all = party.count == Some(rows.len() as u64);
        if let Some(family) = party
            .family
            .as_ref()
            .filter(|family| family.tie == Tie::ShortLived && !has_all)
        {
            rows.extend(self.under(host, Handle::Head(family.pid)).filter(has_name));
        }
        rows
    }

    /// The rows of the short-lived processes that a party started.
    pub fn offspring(&self, host: usize, party: &ProcessRef) -> Vec<usize> {
        (party
            .pids
            .iter()
            .flat_map(|&pid| self.under(host, Handle::Head(pid))))
        .collect()
    }

    fn position(&self, host: usize, member: &Member) -> Option<usize> {
        self.tracks
            .binary_search_by_key(&(host, member), |it| (it.0, it.1))
            .ok()
    }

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
        let Some(mut party) = ProcessRef::of_cause(cause) else {
            return Culprit {
                name: reason(cause).into(),
                row: None,
                family: None,
            };
        };
        let row = self.rows_of(host, &party).first().copied();
        let is_folded = row.is_none_or(|row| self.tracks[row].2.count > 1);
        if is_folded && party.tie() == Some(Tie::ShortLived) {
            (party.pids, party.count) = (Vec::new(), None);
        }
        let family = party
            .pid()
            .and(party.family.as_ref())
            .map(|family| Kinship {
                comm: inert(&party.comm).into(),
                head: inert(&format!(
                    "({}){}",
                    party::started_by(family),
                    party::in_pod(party.cgroup.as_ref())
                ))
                .into(),
            });
        Culprit {
            name: inert(&named(&party)).into(),
            row,
            family,
        }
    }

    /// A row with no figures.
    fn label(&self, host: usize, member: &Member, track: &Track) -> Row {
        let party = ProcessRef {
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
            Member::Fold(..) if track.count > 1 => (party::processes(&party), None),
            Member::Group(_) if self.by == By::Cgroup => (
                track
                    .cgroup
                    .as_ref()
                    .map_or(&track.name, Cgroup::name)
                    .to_string(),
                None,
            ),
            _ => (track.name.to_string(), Some(party::flag(&party))),
        };
        let cgroup = track
            .cgroup
            .as_ref()
            .filter(|cgroup| **cgroup.name() != name);
        Row {
            name: inert(&name).into(),
            id: party.pid().map(|pid| pid.0),
            host,
            cgroup: cgroup.map(|path| inert(path).into()),
            pod: cgroup.and_then(|it| Some(inert(it.pod.as_ref()?.whole()).into())),
            parent: member
                .parent()
                .and_then(|key| self.position(host, &Member::Process(key))),
            flag: flag.map(|flag| inert(&flag).into()),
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
        Cause::Reason(Reason::StillAsleep) => "nobody within the interval",
        _ => "others",
    }
}
