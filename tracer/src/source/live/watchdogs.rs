//! What `run --slow` asks of the hooks between cuts.

use anyhow::Result;
use foldhash::HashMap;
use tracer_common::abi::{Control, Identity, status};
use tracer_common::watchdog::Credit;

use super::services::{Services, SlowRequests};
use super::{Live, comm_name};
use crate::model::{Interval, Pid, Selection};
use crate::sys::shared::place;

impl Live {
    /// The processes with requests that have become slow since the last call, or are on their way to it.
    pub(in crate::source) fn take_slow_requests(&mut self) -> Result<Vec<SlowRequests>> {
        match &mut self.services {
            Some(services) => services.take_slow(&mut self.program),
            None => Ok(Vec::new()),
        }
    }

    /// How many connections that call visits.
    pub(in crate::source) fn connections(&self) -> u32 {
        self.services.as_ref().map_or(0, Services::connections)
    }

    /// The leaders of the living processes.
    pub(in crate::source) fn leaders(&self) -> impl Iterator<Item = Identity> {
        let living = self.threads.slots.living();
        living.map(|(_, who)| who).filter(|who| who.tid == who.pid)
    }

    pub(in crate::source) fn living_at(&self, slot: usize) -> Option<Identity> {
        let slots = &self.threads.slots;
        (slots.status(slot) == status::LIVE).then(|| slots.identity(slot))
    }

    /// Rows with names and no figures: of every living thread, and of those that have exited since the last call.
    pub(in crate::source) fn roll_call(&mut self) -> Interval {
        self.threads.roll_call()
    }

    /// Has stacks taken of the processes that `--comm`, `-G` and `--pod` select, and returns whether each process is one. Without those flags it does nothing.
    pub(in crate::source) fn watch_admitted(
        &mut self,
        selection: &Selection,
    ) -> Result<HashMap<Pid, bool>> {
        if !selection.narrows() {
            return Ok(HashMap::default());
        }
        let (slots, cgroups) = (&self.threads.slots, &mut self.threads.cgroups);
        if !selection.pods.is_empty() {
            cgroups.pods.read();
        }
        let leaders = slots
            .living()
            .map(|(_, who)| who)
            .filter(|who| who.tid == who.pid);
        let verdicts = leaders.map(|who| {
            let cgroup = selection
                .narrows_by_cgroup()
                .then(|| cgroups.named(who.cgroup))
                .flatten();
            (
                Pid(who.pid),
                selection.admits(&comm_name(&who.comm), cgroup.as_ref()),
            )
        });
        let verdicts: HashMap<_, _> = verdicts.collect();
        if !selection.has_ids() {
            self.watch(&Selection {
                pids: verdicts.iter().filter(|it| *it.1).map(|it| *it.0).collect(),
                ..Selection::default()
            })?;
        }
        Ok(verdicts)
    }

    /// Replaces the hooks' credit, and returns what was left of the last.
    pub(in crate::source) fn grant(&self, credit: Credit) -> Credit {
        let left = self.control.get(0, place!(Control, credit));
        if bytemuck::bytes_of(&left) != bytemuck::bytes_of(&credit) {
            self.control.set(0, place!(Control, credit), credit);
        }
        left
    }

    /// Samples a sleeping thread if its stacks are wanted, and then returns its tid.
    pub(in crate::source) fn sample_sleeper(&self, slot: usize) -> Result<Option<u32>> {
        let is_watched = |who: &Identity| {
            self.config.stacks != 0 && who.is_watched(self.config.watches_all != 0)
        };
        let Some(who) = self.living_at(slot).filter(is_watched) else {
            return Ok(None);
        };
        self.program.run("sample_sleeper", slot as u64, None)?;
        Ok(Some(who.tid))
    }

    /// Has the hooks sample each site of these threads again.
    pub(in crate::source) fn forget_sites(&self, which: impl Fn(&Identity) -> bool) {
        let slots = &self.threads.slots;
        (slots.living().filter(|(_, who)| which(who)))
            .for_each(|(slot, _)| slots.forget_sites(slot));
    }

    /// Has the hooks send each object's name again.
    pub(in crate::source) fn forget_objects(&self) {
        let place = || place!(Control, names_epoch);
        self.control
            .set(0, place(), self.control.get(0, place()) + 1);
    }
}
