//! What each process group used and lost in one interval.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tracer_common::call::SleepKind;

use super::code::Code;
use super::io_stall::is_heavy;
use super::long_wait::LongWait;
use super::runaways::Runaways;
use super::storm;
use super::stretch::{GroupId, Load, Times};
use crate::model::{Field, Figures, Group, Interval, Pid, Process, ProcessGroup, Shortage};
use crate::thresholds::findings::{LONG_WAIT_NS, TRIVIAL_RUN_NS, part};

/// A stretch keeps only this many process groups, the most active.
const MAX_GROUPS: usize = 256;
/// To keep a stretch small, it leaves out a row that was active for less than the first share of it, and then a group under the second.
const KEPT_ROW: f64 = 0.0002;
const KEPT_GROUP: f64 = 0.005;
/// kthreadd, the parent of every kernel thread.
const KTHREADD: Pid = Pid(2);

/// A row of the interval that did something.
struct Active<'a> {
    id: GroupId,
    pid: Option<Pid>,
    load: Load,
    figures: &'a Figures,
}

pub(super) fn of(
    interval: &Interval,
    unselected: &[Process],
    unselected_groups: &[Group],
    runaways: &mut Runaways,
) -> BTreeMap<GroupId, Load> {
    let mut active = processes(interval, unselected, runaways);
    active.extend(groups(interval, unselected_groups));
    most_active(sum(&active, interval).into_iter(), interval.length_ns)
}

/// Many small processes may add up to a process group that matters, but an idle one adds nothing.
fn is_active(figures: &Figures, interval: &Interval) -> bool {
    figures.active_ns() > part(interval.length_ns, KEPT_ROW)
}

fn processes<'a>(
    interval: &'a Interval,
    unselected: &'a [Process],
    runaways: &mut Runaways,
) -> Vec<Active<'a>> {
    let selected = interval.processes.iter().map(|row| (row, true));
    let rows = selected.chain(unselected.iter().map(|row| (row, false)));
    // In a pid namespace, pid 2 is a process like any other.
    let has_kthreadd =
        (rows.clone()).all(|(row, _)| row.key.pid != KTHREADD || &*row.comm == "kthreadd");
    let mut codes = (interval.profile.as_deref().map(Code::by_process)).unwrap_or_default();
    let parallel = storm::parallel_parents(interval);
    let runaways = runaways.find(rows.clone().map(|(row, _)| row), interval.length_ns);
    let stuck = LongWait::threads(interval);
    let heads: HashSet<_> = (rows.clone())
        .filter_map(|(row, _)| Some(row.family.as_ref()?.pid))
        .collect();
    let heads = rows.clone().filter(|(row, _)| heads.contains(&row.key.pid));
    let starts_us: HashMap<_, _> = heads
        .map(|(row, _)| (row.key.pid, row.key.start_us))
        .collect();

    let active = rows.filter(|(row, _)| row.exited || is_active(&row.figures, interval));
    let active = active.map(|(row, is_selected)| {
        // tracer's own work waits its turn, and is no victim.
        let is_selected = is_selected && &*row.comm != Process::WORKER;
        let mut times = times(&row.figures, &row.shortage, row.thread_count, row.exited);
        if parallel.contains(&(row.ppid, &row.comm)) {
            times.parallel_exits = times.exits;
        }
        let id = GroupId {
            key: row.family_key(),
            is_runaway: runaways.contains(&row.key),
            is_selected,
        };
        let group = ProcessGroup::of(row);
        let load = Load {
            times,
            holders: None,
            quota: row.quota.clone(),
            shortage: row.shortage.clone(),
            stuck: match interval.threads.is_empty() {
                true => LongWait::guess(&group, &row.figures, interval.length_ns),
                false => stuck.get(&row.key).map(|thread| LongWait::of(thread, row)),
            },
            code: codes.remove(&row.key.pid).unwrap_or_default(),
            group,
            is_kernel: has_kthreadd && row.ppid == KTHREADD,
            start_us: *starts_us.get(&id.key.head).unwrap_or(&row.key.start_us),
            is_new: row.is_new(),
            has_exited: row.exited,
        };
        Active {
            id,
            pid: Some(row.key.pid),
            load,
            figures: &row.figures,
        }
    });
    active.collect()
}

fn groups<'a>(interval: &'a Interval, unselected: &'a [Group]) -> impl Iterator<Item = Active<'a>> {
    let selected = interval.groups.iter().map(|row| (row, true));
    let rows = selected.chain(unselected.iter().map(|row| (row, false)));
    let active = rows.filter(|(row, _)| is_active(&row.figures, interval));
    active.map(|(row, is_selected)| {
        let group = ProcessGroup::of_group(row, interval.grouped);
        let id = GroupId {
            key: group.family_key(),
            is_runaway: false,
            is_selected,
        };
        let load = Load {
            times: times(&row.figures, &row.shortage, row.thread_count, false),
            holders: None,
            quota: row.quota.clone(),
            shortage: row.shortage.clone(),
            stuck: LongWait::guess(&group, &row.figures, interval.length_ns)
                .filter(|_| interval.threads.is_empty()),
            code: Code::default(),
            group,
            is_kernel: false,
            start_us: 0,
            is_new: false,
            has_exited: false,
        };
        Active {
            id,
            pid: None,
            load,
            figures: &row.figures,
        }
    })
}

/// Sums rows by process group, with who held the CPU while each waited.
fn sum(active: &[Active], interval: &Interval) -> HashMap<GroupId, Load> {
    let ids: HashMap<_, _> = (active.iter().filter_map(|row| Some((row.pid?, &row.id)))).collect();
    let mut loads: HashMap<GroupId, Load> = HashMap::default();
    for Active {
        id, load, figures, ..
    } in active
    {
        let sum = loads
            .entry(id.clone())
            .and_modify(|sum| sum.add(load))
            .or_insert_with(|| load.clone());
        if let Some(blame) = figures.blame.as_ref().filter(|_| id.is_selected) {
            sum.holders.get_or_insert_default();
            for (cause, ns) in blame.waited_for.ranked() {
                let Some(group) = ProcessGroup::of_cause(cause) else {
                    continue;
                };
                let rowless = || GroupId {
                    key: group.family_key(),
                    is_runaway: false,
                    is_selected: interval.grouped.is_some(),
                };
                let known = group.pid().and_then(|pid| ids.get(&pid));
                sum.credit(&known.map_or_else(rowless, |&id| id.clone()), &group, ns);
            }
        }
    }
    loads
}

pub(super) fn most_active(
    loads: impl Iterator<Item = (GroupId, Load)>,
    length_ns: u64,
) -> BTreeMap<GroupId, Load> {
    let matters = |load: &Load| {
        load.times.active_ns() > part(length_ns, KEPT_GROUP) || is_heavy(&load.times, length_ns)
    };
    let mut loads: Vec<_> = loads.filter(|(_, load)| matters(load)).collect();
    if loads.len() > MAX_GROUPS {
        loads.sort_by_cached_key(|(id, load)| (Reverse(load.times.active_ns()), id.clone()));
        loads.truncate(MAX_GROUPS);
    }
    for (_, load) in &mut loads {
        if load.times.wait_ns <= part(length_ns, KEPT_GROUP) {
            load.holders.iter_mut().for_each(|holders| holders.clear());
        }
    }
    loads.into_iter().collect()
}

fn times(
    figures: &Figures,
    shortage: &Option<Box<Shortage>>,
    thread_count: u64,
    has_exited: bool,
) -> Times {
    let run_ns = figures
        .get(Field::Run)
        .unwrap_or(figures.or_zero(Field::Cpu));
    // A bucket is an octave, so its average wait is about three quarters of its bound.
    let short_waits = figures
        .latency
        .buckets()
        .iter()
        .filter(|bucket| bucket.0 < 2 * LONG_WAIT_NS);
    let short_ns = short_waits.map(|&(bound_ns, count)| count.saturating_mul(bound_ns * 3 / 4));
    let is_trivial = has_exited && run_ns < TRIVIAL_RUN_NS;
    Times {
        run_ns,
        wait_ns: figures.contended_ns(),
        long_wait_ns: short_ns.fold(figures.contended_ns(), u64::saturating_sub),
        throttled_ns: figures.or_zero(Field::Throttled),
        iowait_ns: figures.or_zero(Field::Iowait),
        blocked_ns: figures.or_zero(Field::Blocked),
        sync_ns: (figures.blame.as_ref())
            .map_or(0, |blame| blame.slept_on[SleepKind::Sync as usize]),
        memory_ns: Shortage::lost_ns(shortage.as_deref(), figures),
        major_faults: figures.or_zero(Field::MajorFaults),
        read_bytes: figures.or_zero(Field::ReadBytes),
        write_bytes: figures.or_zero(Field::WriteBytes),
        sleeps: figures.or_zero(Field::VoluntarySwitches),
        exits: has_exited.into(),
        trivial_run_ns: if is_trivial { run_ns } else { 0 },
        parallel_exits: 0,
        longest_wait_ns: figures.latency.max_ns,
        unended_wait_ns: figures.unended_wait_ns(thread_count).unwrap_or(0),
    }
}
