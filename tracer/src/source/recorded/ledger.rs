//! The ledger of a recording: the rows of the model, from its threads and CPUs as they stand at its end.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use jiff::Timestamp;
use tracer_common::{CpuLedger, CpuState, DeltaTracker, State, Totals, Usage, Window};

use super::NO_WALL_CLOCK;
use super::normaliser::{Coverage, Normaliser, Thread};
use crate::model::{
    Cpu, Detours, Field, Interval, Name, Pid, ProcessKey, Selection, ThreadState, Tid,
};
use crate::perf::{Reader, sched};
use crate::source::rows::{Rows, Share};

/// One interval, from the first sample to the last, with a row for every thread that an event names.
pub(crate) fn import(reader: &mut Reader, selection: &Selection) -> Result<Interval> {
    let catalog = &reader.metadata().catalog;
    let lack = catalog.lack(
        "no sched_switch or sched_stat_runtime events",
        "perf sched record -- sleep 10",
    );
    let is_usable = |event: &crate::perf::catalog::EventType| {
        event
            .format
            .as_ref()
            .is_some_and(|format| [sched::SWITCH, sched::RUNTIME].contains(&format.name()))
    };
    ensure!(catalog.types().iter().any(is_usable), lack);

    let decoder = sched::Decoder::new(catalog);
    let mut normaliser = Normaliser::new(reader.metadata(), selection);
    reader.try_for_each(
        #[inline(always)]
        |record| {
            normaliser.add(&decoder, &record);
            Ok(())
        },
    )?;
    ensure!(
        normaliser.window.is_some(),
        "the recording was set up for scheduler events, but holds none with a time"
    );
    Ok(interval(normaliser, reader, selection.wants_threads()))
}

fn interval(mut normaliser: Normaliser, reader: &Reader, keeps_threads: bool) -> Interval {
    let (window, metadata) = (normaliser.window.unwrap_or_default(), reader.metadata());
    let end_ns = metadata
        .wall_clock_offset_ns
        .map(|offset| offset + i128::from(window.end_ns));
    let mut interval = Interval {
        end: end_ns.and_then(|ns| Timestamp::from_nanosecond(ns).ok()),
        length_ns: window.end_ns - window.start_ns,
        ..Interval::default()
    };
    interval.origin.host = metadata.host.as_deref().unwrap_or_default().into();
    add_rows(&mut interval, &mut normaliser, window, keeps_threads);

    let Normaliser {
        threads,
        cpus,
        coverage,
        ..
    } = normaliser;
    let mut missed = 0;
    if coverage.is_of_whole_cpus() {
        let seen = (0..)
            .zip(cpus)
            .filter(|(_, cpu)| cpu.state != CpuState::OFFLINE);
        interval.cpus = seen
            .map(|(number, cpu)| cpu_row(number, cpu, window))
            .collect();
        missed = if coverage.has_wakeups {
            threads.iter().map(|thread| thread.missed.get()).sum()
        } else {
            coverage.gaps
        };
    }
    // Each record that was dropped may show up again as a missed transition.
    interval.health.lost.transitions = reader.lost().max(missed);

    let figures = Field::ALL
        .into_iter()
        .filter_map(|field| Some((field.name(), coverage.why_not(field)?)));
    let time = interval.end.is_none().then_some(("time", NO_WALL_CLOCK));
    let reasons = figures
        .chain(time)
        .chain(
            Detours::NAMES.map(|name| (name, "scheduler events don't tell of interrupts or steal")),
        )
        .chain([("cgroup", "scheduler events don't name cgroups")]);
    interval.health.unavailable = reasons
        .map(|(name, reason)| (name.into(), reason.into()))
        .collect();
    interval
}

fn add_rows(
    interval: &mut Interval,
    normaliser: &mut Normaliser,
    window: Window,
    keeps_threads: bool,
) {
    let Normaliser {
        threads,
        tasks,
        coverage,
        ..
    } = normaliser;
    // In a recording of some tasks alone, the others are only names in their events.
    threads.retain(|thread| {
        thread.has_run() || (coverage.is_of_whole_cpus() && thread.opened_ns <= window.end_ns)
    });
    let mut rows = Rows::new(keeps_threads);
    let mut latest_with_pid = HashMap::default();
    let mut leaderless = HashMap::default();
    for thread in threads {
        let family = thread.process(tasks);
        let (pid, is_leader) = (Pid(family.pid), thread.tid == family.pid);
        let start_us = if thread.was_born {
            thread.opened_ns / 1000
        } else {
            0
        };
        // Threads stand in order of birth, so a leader that is born starts another process.
        if is_leader && thread.was_born && !thread.took_over {
            latest_with_pid.insert(pid, start_us);
        }
        let process = ProcessKey {
            pid,
            start_us: *latest_with_pid.entry(pid).or_default(),
            boot: 0,
        };
        let leader_comm = leaderless.entry(process).or_insert(family.comm.clone());
        leader_comm.take_if(|_| is_leader);

        let entered_ns = thread.ledger.entered_ns;
        let totals = totals(thread, window, coverage);
        let state = ThreadState {
            state: thread.ledger.state,
            ns: window.end_ns.saturating_sub(entered_ns),
            is_estimate: !thread.was_born && entered_ns == window.start_ns,
        };
        rows.add(&Share {
            exit: None,
            rss_bytes: &|| None,
            tid: Tid(thread.tid),
            start_us,
            process,
            ppid: Pid(family.ppid),
            comm: &thread.comm().or(family.comm).unwrap_or(Name::default()),
            cgroup: None,
            in_tree: family.in_tree,
            is_forked: None,
            is_new: thread.was_born,
            state,
            totals: &totals,
            extras: None,
        });
    }
    (interval.processes, interval.threads) = rows.finish();

    // A leader that no event names is asleep. It still names its process, and keeps it alive.
    for process in &mut interval.processes {
        if let Some(Some(comm)) = leaderless.remove(&process.key) {
            process.comm = comm;
            process.exited &= tasks
                .by_kernel_tid(process.key.pid.0)
                .is_none_or(|(leader, _)| leader.exited);
        }
    }
    let process_figures = interval
        .processes
        .iter_mut()
        .map(|process| &mut process.figures);
    for figures in process_figures.chain(
        interval
            .threads
            .iter_mut()
            .map(|thread| &mut thread.figures),
    ) {
        let untold = Field::ALL
            .into_iter()
            .filter(|&field| coverage.why_not(field).is_some());
        untold.for_each(|field| figures.add_to(field, None));
    }
}

fn totals(thread: &mut Thread, window: Window, coverage: &Coverage) -> Totals {
    thread.finish(window.end_ns, coverage.is_of_whole_cpus());
    thread.ledger.totals.usage = thread.usage;
    let mut totals = DeltaTracker::new(thread.opened_ns, Usage::default(), Default::default())
        .advance(&thread.ledger, window.end_ns, 0);
    let mut shift = |from: usize, to: State, most_ns: u64| {
        let ns = totals.ns[from].min(most_ns);
        totals.ns[from] -= ns;
        totals.ns[to.index()] += ns;
    };
    if coverage.why_not(Field::Iowait).is_none() {
        shift(State::BLOCKED.index(), State::IOWAIT, thread.iowait_ns);
    }
    // A state that the events show only in part has no figure, so what was seen of it is unknown.
    for (index, field) in Field::STATES.into_iter().enumerate() {
        if coverage.why_not(field).is_some() {
            shift(index, State::UNKNOWN, u64::MAX);
        }
    }
    totals
}

fn cpu_row(number: u32, mut cpu: CpuLedger, window: Window) -> Cpu {
    // A change of state books the last one.
    cpu.enter(window.end_ns, CpuState::OFFLINE, cpu.task, cpu.slot);
    let ns = |state: CpuState| cpu.totals.ns[state.index()];
    Cpu {
        detours: None,
        cpu: number,
        busy_ns: ns(CpuState::BUSY),
        idle_ns: ns(CpuState::IDLE),
        offline_ns: ns(CpuState::OFFLINE),
        switches: cpu.totals.switches,
    }
}
