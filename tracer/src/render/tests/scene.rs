//! Builds a recording on two CPUs from rows whose times are in milliseconds.

use std::sync::Arc;

use jiff::Timestamp;

use crate::analysis::{Report, ReportBuilder, Summary};
use crate::model::{
    Cause, Cpu, Field, InputStats, Interval, Pid, Process, ProcessKey, Quota, Reason, Selection,
};
use crate::render::findings::{Invocation, RenderedFinding, Verdict};
use crate::render::table::{self, Span};
use crate::text::grid::Screen;

pub const MS: u64 = 1_000_000;
const START_SECOND: i64 = 1_800_000_000;
pub const SCREEN: Screen = Screen {
    width: 1000,
    has_color: false,
};

#[derive(Clone)]
pub struct Row(pub Process);

/// A child of init that has been there for long, with one thread. It never sleeps unless it is told to.
pub fn row(pid: u32, comm: &str) -> Row {
    Row(Process {
        key: ProcessKey {
            pid: Pid(pid),
            start_us: u64::from(pid) * 10_000_000,
            boot: 0,
        },
        ppid: Pid(1),
        comm: comm.into(),
        cgroup: Some("/".into()),
        is_forked: Some(false),
        thread_count: 1,
        ..Process::default()
    })
}

/// A process that sleeps between requests.
pub fn server(pid: u32, comm: &str) -> Row {
    row(pid, comm).sleeps(500)
}

/// Children that each come and go after running and waiting for so many microseconds, one after another.
pub fn children(
    parent: u32,
    pids: std::ops::Range<u32>,
    comm: &str,
    [run_us, wait_us]: [u64; 2],
) -> Vec<Row> {
    let child = |pid| {
        let mut child = row(pid, comm)
            .parent(parent)
            .born()
            .exits()
            .started_us(10_000_000_000 + u64::from(pid) * (run_us + wait_us));
        let times = [
            (Field::Run, run_us),
            (Field::Runqueue, wait_us),
            (Field::Alive, run_us + wait_us),
        ];
        for (field, us) in times {
            child.0.figures.add_to(field, Some(us * 1000));
        }
        child
    };
    pids.map(child).collect()
}

impl Row {
    pub fn with(mut self, change: impl FnOnce(&mut Process)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn time(self, field: Field, ms: u64) -> Self {
        self.with(|row| row.figures.add_to(field, Some(ms * MS)))
    }

    pub fn parent(self, pid: u32) -> Self {
        self.with(|row| row.ppid = Pid(pid))
    }

    pub fn worker_of(self, pid: u32) -> Self {
        self.parent(pid).with(|row| row.is_forked = Some(true))
    }

    pub fn cgroup(self, path: &str) -> Self {
        self.with(|row| row.cgroup = Some(path.into()))
    }

    pub fn started_us(self, us: u64) -> Self {
        self.with(|row| row.key.start_us = us)
    }

    pub fn born(self) -> Self {
        self.with(|row| row.threads_started = row.thread_count)
    }

    pub fn exits(self) -> Self {
        self.with(|row| row.exited = true)
    }

    pub fn sleeps(self, count: u64) -> Self {
        self.with(|row| row.figures.add_to(Field::VoluntarySwitches, Some(count)))
    }

    pub fn runs(self, ms: u64) -> Self {
        self.time(Field::Run, ms)
    }

    /// In waits of 3 ms.
    pub fn waits(self, ms: u64) -> Self {
        self.waits_of(3000, ms)
    }

    pub fn waits_of(self, each_us: u64, ms: u64) -> Self {
        self.time(Field::Runqueue, ms).with(|row| {
            let latency = &mut row.figures.latency;
            latency.add_bucket(
                (each_us * 1000).next_power_of_two(),
                (ms * 1000).div_ceil(each_us),
            );
            latency.max_ns = latency.max_ns.max(each_us * 1000);
        })
    }

    /// Waits in which another process held the CPU.
    pub fn behind(self, other: &Self, ms: u64) -> Self {
        self.waits(ms).blames(other.cause(), ms)
    }

    pub fn cause(&self) -> Cause {
        Cause::Culprit {
            pid: Some(self.0.key.pid),
            comm: Some(self.0.comm.clone()),
            cgroup: self.0.cgroup.clone(),
            family: None,
        }
    }

    pub fn blames(self, cause: Cause, ms: u64) -> Self {
        self.with(|row| {
            row.figures
                .blame
                .get_or_insert_default()
                .waited_for
                .credit(cause, ms * MS)
        })
    }

    pub fn behind_unknown(self, ms: u64) -> Self {
        self.waits(ms).blames(Cause::Reason(Reason::Other), ms)
    }

    pub fn throttled(self, ms: u64) -> Self {
        self.waits_of(80_000, ms).time(Field::Throttled, ms)
    }

    /// So many milliseconds in every 100.
    pub fn quota(self, cgroup: &str, ms: u64) -> Self {
        let quota = Quota {
            cgroup: cgroup.into(),
            quota_ns: ms * MS,
            period_ns: 100 * MS,
        };
        self.with(|row| row.quota = Some(Arc::new(quota)))
    }
}

#[derive(Clone, Default)]
pub struct Scene {
    pub intervals: Vec<Interval>,
    pub selection: Selection,
    elapsed_ms: u64,
}

impl Scene {
    pub fn of(seconds: u64, rows: &[Row]) -> Self {
        Self::default().then(seconds, rows)
    }

    /// Adds intervals of a second each.
    pub fn then(self, seconds: u64, rows: &[Row]) -> Self {
        (0..seconds).fold(self, |scene, _| scene.interval(1000, rows))
    }

    /// Adds one interval, with its run time spread evenly over the CPUs.
    pub fn interval(mut self, ms: u64, rows: &[Row]) -> Self {
        self.elapsed_ms += ms;
        let mut processes: Vec<_> = rows.iter().map(|row| row.0.clone()).collect();
        for row in processes
            .iter_mut()
            .filter(|row| row.figures.or_zero(Field::Alive) == 0)
        {
            row.figures
                .add_to(Field::Alive, Some(ms * MS * row.thread_count));
        }
        let run_ns: u64 = processes
            .iter()
            .map(|row| row.figures.or_zero(Field::Run))
            .sum();
        self.intervals.push(Interval {
            end: Timestamp::from_millisecond(START_SECOND * 1000 + self.elapsed_ms as i64).ok(),
            length_ns: ms * MS,
            processes,
            ..Interval::default()
        });
        let percent = run_ns * 50 / (ms * MS);
        load(self.intervals.last_mut().unwrap(), [percent; 2]);
        self
    }

    pub fn each(mut self, change: impl FnMut(&mut Interval)) -> Self {
        self.intervals.iter_mut().for_each(change);
        self
    }

    /// How busy each CPU was throughout, in percent.
    pub fn cpus(self, percents: [u64; 2]) -> Self {
        self.each(|interval| load(interval, percents))
    }

    pub fn without_blame(self) -> Self {
        self.each(|interval| {
            interval
                .figures_mut()
                .for_each(|figures| figures.blame = None)
        })
    }

    pub fn select(mut self, pid: u32) -> Self {
        self.selection.pids.push(Pid(pid));
        self
    }

    pub fn builder(&self, keeps_timeline: bool) -> Report {
        let mut builder = ReportBuilder::new(&self.selection);
        if keeps_timeline {
            builder.keep_timeline();
        }
        self.intervals
            .iter()
            .for_each(|interval| builder.add(interval.clone()));
        builder.finish()
    }

    pub fn verdict<T>(&self, invocation: &Invocation, read: impl FnOnce(Verdict) -> T) -> T {
        read(Verdict::new(
            &self.builder(false),
            &InputStats::default(),
            invocation,
        ))
    }

    pub fn findings(&self) -> Vec<RenderedFinding> {
        self.verdict(&invocation(), |verdict| {
            verdict.incidents.into_iter().flatten().collect()
        })
    }

    pub fn summaries(&self) -> Vec<String> {
        self.findings()
            .into_iter()
            .map(|finding| finding.summary)
            .collect()
    }

    /// The first finding's summary and evidence.
    pub fn first(&self) -> Vec<String> {
        let first = self.findings().remove(0);
        [vec![first.summary], first.evidence].concat()
    }

    /// The seconds from the start at which each finding begins and ends.
    pub fn spans(&self) -> Vec<[i64; 2]> {
        let spans = self
            .findings()
            .into_iter()
            .map(|rendered| rendered.finding.span.unwrap());
        spans
            .map(|(from, to)| [from, to].map(|time| time.as_second() - START_SECOND))
            .collect()
    }

    /// All that comes above the table.
    pub fn text(&self) -> String {
        self.verdict(&invocation(), |verdict| {
            verdict.render(SCREEN).trim_end().to_owned()
        })
    }

    pub fn table(&self) -> String {
        let report = self.builder(false);
        let summary = Summary::new(report.total, &report.selection);
        table::render(&summary, &report.selection, Span::Whole, SCREEN)
    }
}

pub fn invocation() -> Invocation {
    Invocation {
        files: "a.jsonl".into(),
        ..Invocation::default()
    }
}

fn load(interval: &mut Interval, percents: [u64; 2]) {
    let cpu = |(cpu, percent): (u32, u64)| {
        let busy_ns = interval.length_ns / 100 * percent.min(100);
        Cpu {
            cpu,
            busy_ns,
            idle_ns: interval.length_ns - busy_ns,
            ..Cpu::default()
        }
    };
    interval.cpus = (0..).zip(percents).map(cpu).collect();
}
