//! One host's rows over time.

use foldhash::{HashMap, HashSet};

use super::cells::{Cells, Place, Summable};
use crate::group;
use crate::model::{
    By, Cgroup, Family, Field, Figures, Group, Interval, Name, Pid, Process, ProcessKey, Tid,
};

/// Whom a track is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Member {
    Process(ProcessKey),
    /// With its start.
    Thread(ProcessKey, Tid, u64),
    /// The short-lived processes of one name, head of family and cgroup.
    Fold(Name, Option<Pid>, Option<Cgroup>),
    Group(Name),
    /// These two are all that were too small for a track each.
    Others,
    OtherThreads(ProcessKey),
}

impl Member {
    /// The process, if it is one or more of that one's threads.
    pub fn parent(&self) -> Option<ProcessKey> {
        match *self {
            Self::Thread(key, ..) | Self::OtherThreads(key) => Some(key),
            _ => None,
        }
    }

    /// What it is merged into.
    fn rest(&self) -> Self {
        self.parent().map_or(Self::Others, Self::OtherThreads)
    }
}

#[derive(Default)]
pub struct Track {
    pub name: Name,
    pub cgroup: Option<Cgroup>,
    pub family: Option<Family>,
    /// A pid or a tid. Of several processes, it is the first's.
    pub id: Option<u32>,
    /// How many processes or threads it stands for.
    pub count: u64,
    pub has_exited: bool,
    /// Whether its time before its first cell is among the others.
    pub is_partial: bool,
    /// For a process that began in the recording: how long its threads have lived, on average.
    lived_ns: Option<u64>,
    pub cells: Cells<Figures>,
}

impl Summable for Figures {
    fn add(&mut self, other: &Self) {
        self.extend(other);
    }
}

impl Track {
    pub fn sum(&self, figure: impl Fn(&Figures) -> u64) -> u64 {
        (self.cells.iter()).fold(0, |sum, (_, cell)| sum.saturating_add(figure(cell)))
    }

    fn absorb(&mut self, other: &Self) {
        self.count += other.count;
        self.cells.absorb(&other.cells);
    }
}

#[derive(Default)]
pub struct Tracks {
    pub by_member: HashMap<Member, Track>,
    /// The living members that have been merged, and the most that any merged one had been active.
    merged: HashSet<Member>,
    bar_ns: u64,
}

impl Tracks {
    /// With `keeps_all`, short-lived processes are not folded.
    pub fn add(&mut self, interval: &Interval, place: Place, by: By, keeps_all: bool) {
        let groups = group(interval, by);
        for group in groups.as_ref().unwrap_or(&interval.groups) {
            self.add_group(group, by, place);
        }
        for process in interval.processes.iter().filter(|_| groups.is_none()) {
            self.add_process(process, place, keeps_all);
        }
        for thread in &interval.threads {
            if self
                .by_member
                .contains_key(&Member::Process(thread.process))
            {
                let member = Member::Thread(thread.process, thread.tid, thread.start_us);
                if let Some(track) = self.credit(member, &thread.figures, place, thread.exited()) {
                    (track.id, track.name) = (Some(thread.tid.0), thread.comm.clone());
                }
            }
        }
    }

    fn add_group(&mut self, group: &Group, by: By, place: Place) {
        if let Some(track) = self.credit(
            Member::Group(group.key.clone()),
            &group.figures,
            place,
            false,
        ) {
            (track.name, track.cgroup) = (group.key.clone(), group.cgroup(Some(by)));
        }
    }

    fn add_process(&mut self, process: &Process, place: Place, keeps_all: bool) {
        let member = Member::Process(process.key);
        let Some(track) = self.credit(member.clone(), &process.figures, place, process.exited)
        else {
            return;
        };
        if track.id.replace(process.key.pid.0).is_none() && process.is_new() {
            track.lived_ns = Some(0);
        }
        track.lived_ns = track
            .lived_ns
            .map(|ns| ns.saturating_add(process.lived_ns()));
        if (&track.name, &track.cgroup, &track.family)
            != (&process.comm, &process.cgroup, &process.family)
            || process.pod().is_some()
        {
            (track.name, track.cgroup) = (process.comm.clone(), process.cgroup.clone());
            track.family.clone_from(&process.family);
        }
        let is_brief = track.lived_ns.is_some_and(|ns| ns < Process::SHORT_LIFE_NS);
        if process.exited
            && is_brief
            && !keeps_all
            && let Some(track) = self.by_member.remove(&member)
        {
            let head = track.family.as_ref().map(|family| family.pid);
            let fold = Member::Fold(track.name.clone(), head, track.cgroup.clone());
            (self.by_member.entry(fold))
                .and_modify(|fold| fold.absorb(&track))
                .or_insert(track);
        }
    }

    /// Returns the member's track, unless it has been merged. One that becomes active has a track again.
    fn credit(
        &mut self,
        member: Member,
        figures: &Figures,
        place: Place,
        has_exited: bool,
    ) -> Option<&mut Track> {
        let was_merged = !self.merged.is_empty() && self.merged.contains(&member);
        if was_merged && figures.active_ns() <= self.bar_ns {
            self.by_member
                .entry(member.rest())
                .or_default()
                .cells
                .at(place)
                .add(figures);
            if has_exited {
                self.merged.remove(&member);
            }
            return None;
        }
        if was_merged {
            self.merged.remove(&member);
        }
        let track = self.by_member.entry(member).or_default();
        track.cells.at(place).extend(figures);
        (track.count, track.has_exited) = (1, has_exited);
        track.is_partial |= was_merged;
        Some(track)
    }

    /// How active each track has been that could be merged.
    pub fn activities(&self) -> impl Iterator<Item = (&Member, u64)> {
        let own = (self.by_member.iter()).filter(|(member, _)| member.rest() != **member);
        own.map(|(member, track)| (member, track.sum(Figures::active_ns)))
    }

    pub fn merge(&mut self, member: &Member, active_ns: u64) {
        let Some(mut track) = self.by_member.remove(member) else {
            return;
        };
        // It is in their count already.
        track.count -= u64::from(track.is_partial);
        self.by_member
            .entry(member.rest())
            .or_default()
            .absorb(&track);
        self.bar_ns = self.bar_ns.max(active_ns);
        if !track.has_exited {
            self.merged.insert(member.clone());
        }
    }

    /// Drops the threads whose process has no track.
    pub fn drop_stray_threads(&mut self) {
        let processes: HashSet<_> = self
            .by_member
            .keys()
            .filter(|it| it.parent().is_none())
            .cloned()
            .collect();
        let is_kept = |member: &Member| {
            member
                .parent()
                .is_none_or(|key| processes.contains(&Member::Process(key)))
        };
        self.by_member.retain(|member, _| is_kept(member));
        self.merged.retain(is_kept);
    }

    /// Drops each thread whose figures are all of its process's.
    pub fn drop_only_threads(&mut self) {
        let alive_ns = |track: &Track| track.sum(|cell| cell.or_zero(Field::Alive));
        let is_only = |(member, track): &(&Member, &Track)| {
            let process = member
                .parent()
                .and_then(|key| self.by_member.get(&Member::Process(key)));
            process.is_some_and(|process| {
                process.id == track.id && alive_ns(process) == alive_ns(track)
            })
        };
        let only: Vec<_> = self
            .by_member
            .iter()
            .filter(is_only)
            .map(|it| it.0.clone())
            .collect();
        only.iter()
            .for_each(|member| drop(self.by_member.remove(member)));
    }
}
