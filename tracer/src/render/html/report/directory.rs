//! Finds the rows of the process groups that a finding, an episode or a row's blame names.

use foldhash::HashMap;

use crate::analysis::{History, Member, Track};
use crate::model::{By, Name, Pid, ProcessGroup, Relation};

/// What a name in a finding, an episode or a row's blame is looked up by.
#[derive(PartialEq, Eq, Hash)]
enum Handle {
    Pid(u32),
    /// The head of a family of short-lived processes.
    Head(Pid),
}

pub struct Directory<'a> {
    pub(super) tracks: Vec<(usize, &'a Member, &'a Track)>,
    hosts: Vec<&'a Name>,
    pub(super) by: By,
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

    /// The rows of a process group's processes.
    pub fn rows_of(&self, host: usize, group: &ProcessGroup) -> Vec<usize> {
        if matches!(self.by, By::Comm | By::Cgroup) {
            let key = group
                .cgroup
                .as_ref()
                .filter(|_| self.by == By::Cgroup)
                .map_or(&group.comm, |cgroup| &cgroup.path);
            let member = Member::Group(key.clone());
            return Vec::from_iter(self.position(host, &member));
        }
        let has_name = |&row: &usize| group.is_mixed || self.tracks[row].2.name == group.comm;
        let mut rows = Vec::new();
        for pid in &group.pids {
            // A pid may have been used twice, or its process may have called exec since.
            let holders = self.under(host, Handle::Pid(pid.0));
            let is_only = holders.clone().count() == 1;
            rows.extend(holders.filter(|row| is_only || has_name(row)));
        }
        let has_all = group.count == Some(rows.len() as u64);
        if let Some(family) = group
            .family
            .as_ref()
            .filter(|family| family.relation == Relation::ShortLived && !has_all)
        {
            rows.extend(self.under(host, Handle::Head(family.pid)).filter(has_name));
        }
        rows
    }

    /// The rows of the short-lived processes that a process group started.
    pub fn offspring(&self, host: usize, group: &ProcessGroup) -> Vec<usize> {
        (group
            .pids
            .iter()
            .flat_map(|&pid| self.under(host, Handle::Head(pid))))
        .collect()
    }

    pub(super) fn position(&self, host: usize, member: &Member) -> Option<usize> {
        self.tracks
            .binary_search_by_key(&(host, member), |it| (it.0, it.1))
            .ok()
    }
}
