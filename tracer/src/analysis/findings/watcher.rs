//! Boils one host's intervals down to a bounded number of stretches.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::runaways::Runaways;
use super::stretch::{Id, Load, Machine, Stretch, Times};
use super::stuck::Stuck;
use super::{Diagnosis, MS, storm};
use crate::analysis::Party;
use crate::model::{Field, Interval, Name, Pid, Process};
use tracer_common::blame::SleepKind;

/// At this many stretches, a quarter of them are merged into the neighbours that they are most like.
const MAX_STRETCHES: usize = 512;
/// A stretch keeps only this many parties, the most active.
const MAX_PARTIES: usize = 256;
/// kthreadd, the parent of every kernel thread.
const KTHREADD: Pid = Pid(2);

#[derive(Default)]
pub struct Watcher {
    stretches: Vec<Stretch>,
    runaways: Runaways,
    keeps_every_interval: bool,
}

impl Watcher {
    pub fn new(keeps_every_interval: bool) -> Self {
        Self {
            keeps_every_interval,
            ..Self::default()
        }
    }

    /// `unselected` are the rows that the selection took out of the interval. They can be culprits.
    pub fn watch(&mut self, interval: &Interval, unselected: &[Process]) {
        let busy = interval.cpus.iter().filter(|cpu| cpu.offline_ns == 0);
        let busy = busy.map(|cpu| cpu.busy_ns);
        self.stretches.push(Stretch {
            span: interval.start().zip(interval.end),
            length_ns: interval.length_ns,
            machine: Machine {
                cpus: busy.clone().count() as u64,
                busy_ns: busy.clone().fold(0, u64::saturating_add),
                busiest_ns: busy.clone().max().unwrap_or(0),
                idlest_ns: busy.min().unwrap_or(0),
            },
            loads: loads(interval, unselected, &mut self.runaways).collect(),
        });
        if self.stretches.len() >= MAX_STRETCHES && !self.keeps_every_interval {
            self.merge_likest();
        }
    }

    pub fn finish(mut self, host: &Name) -> Diagnosis {
        self.sort();
        Diagnosis::new(host, self.stretches, self.keeps_every_interval)
    }

    fn sort(&mut self) {
        (self.stretches).sort_by_key(|stretch| stretch.span.map(|span| span.1));
    }

    /// Calm is all alike, so it is merged long before the edges of an incident are.
    fn merge_likest(&mut self) {
        self.sort();
        let pairs = self.stretches.windows(2);
        let mut pairs: Vec<_> = pairs
            .map(|two| difference(&two[0], &two[1]))
            .zip(1..)
            .collect();
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut joins_previous = [false; MAX_STRETCHES + 1];
        let mut left = MAX_STRETCHES / 4;
        for (_, at) in pairs {
            if left > 0 && !joins_previous[at - 1] && !joins_previous[at + 1] {
                joins_previous[at] = true;
                left -= 1;
            }
        }
        for (stretch, joins) in std::mem::take(&mut self.stretches)
            .into_iter()
            .zip(joins_previous)
        {
            match self.stretches.last_mut().filter(|_| joins) {
                Some(previous) => {
                    previous.extend(&stretch);
                    let loads = std::mem::take(&mut previous.loads).into_iter();
                    previous.loads = most_active(loads, previous.length_ns).collect();
                }
                None => self.stretches.push(stretch),
            }
        }
    }
}

/// The largest change in any party's use or losses, from 0 to 1. Across a gap it is 1.
fn difference(a: &Stretch, b: &Stretch) -> f64 {
    if !super::spell::is_near(a, b) {
        return 1.0;
    }
    let changes = a.loads.keys().chain(b.loads.keys()).flat_map(|id| {
        let [before, after] = [a, b].map(|stretch| {
            let times = stretch.times(id);
            [
                times.run_ns / 4,
                times.wait_ns,
                times.throttled_ns,
                times.held_ns(),
            ]
            .map(|ns| stretch.rate(ns))
        });
        std::iter::zip(before, after).map(|(x, y)| (x - y).abs() / (x + y + 0.2))
    });
    changes.fold(0.0, f64::max)
}

fn loads(
    interval: &Interval,
    unselected: &[Process],
    runaways: &mut Runaways,
) -> impl Iterator<Item = (Id, Load)> + use<> {
    let selected = interval.processes.iter().map(|row| (row, true));
    let rows = selected.chain(unselected.iter().map(|row| (row, false)));
    // In a pid namespace, pid 2 is a process like any other.
    let has_kthreadd =
        (rows.clone()).all(|(row, _)| row.key.pid != KTHREADD || &*row.comm == "kthreadd");
    let parallel = storm::parallel_parents(interval);
    let runaways = runaways.find(rows.clone().map(|(row, _)| row), interval.length_ns);
    let stuck = Stuck::threads(interval);
    let heads: HashSet<_> = (rows.clone())
        .filter_map(|(row, _)| Some(row.family.as_ref()?.pid))
        .collect();
    let heads = rows.clone().filter(|(row, _)| heads.contains(&row.key.pid));
    let starts_us: HashMap<_, _> = heads
        .map(|(row, _)| (row.key.pid, row.key.start_us))
        .collect();

    // Many small processes may add up to a party that matters, but an idle one adds nothing.
    let active =
        rows.filter(|(row, _)| row.exited || row.figures.active_ns() > interval.length_ns / 5000);
    let active = active.map(|(row, is_selected)| {
        let mut times = times(row);
        if parallel.contains(&(row.ppid, &row.comm)) {
            times.parallel_exits = times.exits;
        }
        let id = Id {
            kin: row.kin(),
            is_runaway: runaways.contains(&row.key),
            is_selected,
        };
        (row, id, times)
    });
    let active: Vec<_> = active.collect();
    let ids: HashMap<_, _> = active
        .iter()
        .map(|(row, id, _)| (row.key.pid, id))
        .collect();

    let mut loads: HashMap<Id, Load> = HashMap::default();
    for (row, id, times) in &active {
        let load = Load {
            party: Party::of(row),
            times: *times,
            holders: None,
            quota: row.quota.clone(),
            stuck: match interval.threads.is_empty() {
                true => Stuck::guess(row, interval.length_ns),
                false => stuck.get(&row.key).map(|thread| Stuck::of(thread, row)),
            },
            is_kernel: has_kthreadd && row.ppid == KTHREADD,
            start_us: *starts_us.get(&id.kin.head).unwrap_or(&row.key.start_us),
            is_new: row.is_new(),
            has_exited: row.exited,
        };
        let sum = loads
            .entry(id.clone())
            .and_modify(|sum| sum.add(&load))
            .or_insert(load);
        if let Some(blame) = row.figures.blame.as_ref().filter(|_| id.is_selected) {
            sum.holders.get_or_insert_default();
            for (cause, ns) in blame.waited_for.ranked() {
                let Some(party) = Party::of_cause(cause) else {
                    continue;
                };
                let rowless = || Id {
                    kin: party.kin(),
                    is_runaway: false,
                    is_selected: interval.grouped.is_some(),
                };
                let known = party.pid().and_then(|pid| ids.get(&pid));
                sum.credit(&known.map_or_else(rowless, |&id| id.clone()), &party, ns);
            }
        }
    }
    most_active(loads.into_iter(), interval.length_ns)
}

fn most_active(
    loads: impl Iterator<Item = (Id, Load)>,
    length_ns: u64,
) -> impl Iterator<Item = (Id, Load)> {
    let matters = |load: &Load| {
        load.times.active_ns() > length_ns / 200 || load.times.exits > length_ns / (100 * MS)
    };
    let mut loads: Vec<_> = loads.filter(|(_, load)| matters(load)).collect();
    if loads.len() > MAX_PARTIES {
        loads.sort_by_cached_key(|(id, load)| (Reverse(load.times.active_ns()), id.clone()));
        loads.truncate(MAX_PARTIES);
    }
    for (_, load) in &mut loads {
        if load.times.wait_ns <= length_ns / 200 {
            load.holders.iter_mut().for_each(|holders| holders.clear());
        }
    }
    loads.into_iter()
}

fn times(row: &Process) -> Times {
    let figures = &row.figures;
    let run_ns = figures
        .get(Field::Run)
        .unwrap_or(figures.or_zero(Field::Cpu));
    // A bucket is an octave, so its average wait is about three quarters of its bound.
    let short_waits = figures
        .latency
        .buckets()
        .iter()
        .filter(|bucket| bucket.0 < 2 * MS);
    let short_ns = short_waits.map(|&(bound_ns, count)| count.saturating_mul(bound_ns * 3 / 4));
    let is_trivial = row.exited && run_ns < storm::TRIVIAL_RUN_NS;
    Times {
        run_ns,
        wait_ns: figures.contended_ns(),
        long_wait_ns: short_ns.fold(figures.contended_ns(), u64::saturating_sub),
        throttled_ns: figures.or_zero(Field::Throttled),
        iowait_ns: figures.or_zero(Field::Iowait),
        blocked_ns: figures.or_zero(Field::Blocked),
        sync_ns: (figures.blame.as_ref())
            .map_or(0, |blame| blame.slept_on[SleepKind::Sync as usize]),
        sleeps: figures.or_zero(Field::VoluntarySwitches),
        exits: row.exited.into(),
        trivial_run_ns: if is_trivial { run_ns } else { 0 },
        parallel_exits: 0,
        longest_wait_ns: figures.latency.max_ns,
        unended_wait_ns: figures.unended_wait_ns(row.thread_count).unwrap_or(0),
    }
}
