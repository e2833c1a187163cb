//! What one interval shows of each kind of trouble. Sleep is never trouble.

use std::cmp::Reverse;

use foldhash::HashMap;
use tracer_common::State;
use tracer_common::blame::SleepKind;

use super::{Finding, Kind, MS};
use crate::analysis::Party;
use crate::analysis::moment::contended_ns;
use crate::model::{Cause, Field, Figures, Interval, Name, Process};

/// Symptoms by kind, and by the name of the program or the cgroup that shows them.
type Symptoms = HashMap<(Kind, Name), Finding>;

pub fn of(interval: &Interval, suspects: &[(Party, u64)]) -> Symptoms {
    let mut symptoms = Symptoms::default();
    let length_ns = interval.length_ns;
    for process in &interval.processes {
        for (kind, ns) in losses(process, interval) {
            // Many small processes may add up to a symptom, but an idle one adds nothing.
            if ns <= length_ns / 200 {
                continue;
            }
            let cgroup = process.cgroup.clone().filter(|_| kind == Kind::Throttling);
            let party = Party::of(process);
            let key = (kind, cgroup.clone().unwrap_or(process.comm.clone()));
            let symptom = symptoms.entry(key).or_insert_with(|| Finding {
                cgroup,
                ..Finding::new(kind, party.clone(), interval)
            });
            symptom.subject.include(&party);
            symptom.ns = symptom.ns.saturating_add(ns);
            symptom.figures.add(&process.figures);
        }
    }
    symptoms.retain(|_, symptom| is_marked(symptom));
    for symptom in symptoms
        .values_mut()
        .filter(|symptom| symptom.kind == Kind::Contention)
    {
        for (party, run_ns) in suspects
            .iter()
            .filter(|suspect| suspect.0.comm != symptom.subject.comm)
        {
            symptom.others.credit(cause(party), *run_ns);
        }
    }
    add_stuck_threads(interval, &mut symptoms);
    symptoms.extend(storm(interval).map(|storm| ((Kind::Storm, Name::default()), storm)));
    symptoms
}

fn cause(party: &Party) -> Cause {
    Cause::Culprit {
        pid: party.pid,
        comm: Some(party.comm.clone()),
        cgroup: None,
    }
}

fn losses(process: &Process, interval: &Interval) -> [(Kind, u64); 3] {
    let figures = &process.figures;
    let (iowait_ns, blocked_ns) = (
        figures.or_zero(Field::Iowait),
        figures.or_zero(Field::Blocked),
    );
    let held_ns = iowait_ns.saturating_add(blocked_ns);
    let sync_ns = figures
        .blame
        .as_ref()
        .map_or(0, |blame| blame.slept_on[SleepKind::Sync as usize]);
    let held = match () {
        () if interval.threads.is_empty() && seems_stuck(figures, held_ns, interval.length_ns) => {
            (Kind::Stuck, held_ns)
        }
        // An fsync waits for the journal too, and the kernel doesn't call that I/O.
        () if iowait_ns.max(sync_ns) >= held_ns / 5 => (Kind::IoStall, held_ns),
        () => (Kind::Blocking, held_ns),
    };
    [
        (Kind::Contention, contended_ns(figures)),
        (Kind::Throttling, figures.or_zero(Field::Throttled)),
        held,
    ]
}

/// Without rows for threads, a wait that outlasts the interval shows as a whole multiple of its length.
fn seems_stuck(figures: &Figures, held_ns: u64, length_ns: u64) -> bool {
    let never_woke = figures.get(Field::VoluntarySwitches) == Some(0);
    held_ns >= length_ns && (never_woke || held_ns.is_multiple_of(length_ns))
}

fn is_marked(symptom: &Finding) -> bool {
    let (figures, ns) = (&symptom.figures, symptom.ns);
    match symptom.kind {
        Kind::Throttling => ns >= symptom.length_ns / 20,
        // Threads that hand work to one another wait often, but never for long.
        Kind::Contention => {
            let has_long_waits = figures.latency.count() == 0 || figures.latency.max_ns >= MS;
            ns >= symptom.length_ns / 5 && ns >= figures.or_zero(Field::Run) / 4 && has_long_waits
        }
        _ => ns >= symptom.length_ns / 5,
    }
}

fn add_stuck_threads(interval: &Interval, symptoms: &mut Symptoms) {
    let held = interval.threads.iter().filter(|thread| {
        [State::BLOCKED, State::IOWAIT].contains(&thread.state.state)
            && thread.state.ns >= 1000 * MS
    });
    let mut held: Vec<_> = held.collect();
    if held.is_empty() {
        return;
    }
    held.sort_by_key(|thread| Reverse(thread.state.ns));
    let processes: HashMap<_, _> = interval.processes.iter().map(|p| (p.key, p)).collect();
    for thread in held {
        let own = || Party {
            comm: thread.comm.clone(),
            pid: Some(thread.process.pid),
        };
        let party = processes
            .get(&thread.process)
            .map_or_else(own, |process| Party::of(process));
        symptoms
            .entry((Kind::Stuck, party.comm.clone()))
            .or_insert_with(|| Finding {
                tid: Some(thread.tid),
                ns: thread.state.ns,
                figures: thread.figures.clone(),
                ..Finding::new(Kind::Stuck, party, interval)
            });
    }
}

/// 50 short-lived processes a second, or 5 that keep a fifth of a CPU busy.
fn storm(interval: &Interval) -> Option<Finding> {
    let brief: Vec<_> = interval
        .processes
        .iter()
        .filter(|process| process.is_short_lived())
        .collect();
    let run_ns = brief.iter().fold(0, |sum: u64, p| {
        sum.saturating_add(p.figures.or_zero(Field::Run))
    });
    let per_second = brief.len() as f64 * 1e9 / interval.length_ns.max(1) as f64;
    if per_second
        < if run_ns >= interval.length_ns / 5 {
            5.0
        } else {
            50.0
        }
    {
        return None;
    }
    let mut storm = Finding::new(Kind::Storm, ancestor(interval, &brief), interval);
    for process in brief {
        storm.count += 1;
        storm.figures.add(&process.figures);
        storm.others.credit(
            cause(&Party {
                pid: None,
                ..Party::of(process)
            }),
            1,
        );
    }
    storm.ns = storm.figures.active_ns();
    Some(storm)
}

/// The lasting process from which the most of the short-lived ones descend.
fn ancestor(interval: &Interval, brief: &[&Process]) -> Party {
    const MAX_GENERATIONS: usize = 16;
    let processes: HashMap<_, _> = interval.processes.iter().map(|p| (p.key.pid, p)).collect();
    let mut counts: HashMap<_, u64> = HashMap::default();
    for &process in brief {
        let line = std::iter::successors(Some(process), |child| {
            processes
                .get(&child.ppid)
                .copied()
                .filter(|_| child.is_short_lived())
        });
        *counts
            .entry(line.take(MAX_GENERATIONS).last().unwrap_or(process).key.pid)
            .or_default() += 1;
    }
    let most = counts
        .into_iter()
        .max_by_key(|&(pid, count)| (count, Reverse(pid)));
    Party::of(most.map_or(brief[0], |(pid, _)| processes[&pid]))
}
