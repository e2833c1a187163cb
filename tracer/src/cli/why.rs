//! `tracer why`.

#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use tracer_common::stacks::capture;

use super::capture::{Recorder, check_path, narrowing};
use super::child::{Child, Launch};
use super::flags::Watch;
use super::out::{Format, Out};
use super::sampler::{Sampler, Source};
use super::selected_rows::SelectedRows;
use super::signals::Stop;
use super::tuning::Tuning;
use super::wait_rules::WaitRules;
use super::{Usage, duration, recording};
use crate::analysis::waits::{Investigation, Rules};
use crate::capture::{Capture, Start, is_capture};
use crate::host::{memory, pressure};
use crate::model::event::{Namer, NoNames};
use crate::model::explanation::Explanation;
use crate::model::{Field, Health, Interval, Pid, Selection, UnnamedFile};
use crate::perf::Reader;
use crate::render::{html, why};
use crate::sink::destination::Destination;
use crate::source::event_log::EventLog;
use crate::source::live::{Options, Schedule};
use crate::source::recorded::events::Events;
use crate::sys::descriptors;
use crate::text::json;
use crate::text::units;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// How often the log's events are taken in.
const INTERVAL: Duration = Duration::from_millis(500);
/// Under a limit on memory, the timelines may take one part in this many of what is free.
const TIMELINES_SHARE: u64 = 4;
/// How many of a recording's records are read between looks at the memory that they take.
const RECORDS_PER_LOOK: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Form {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    #[value(alias = "htm")]
    Html,
}

impl Format for Form {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

#[derive(clap::Args)]
pub struct Args {
    /// Read a capture, a recording of `perf sched record`, or standard input for `-`
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["duration", "command", "all_stacks", "capture"])]
    input: Option<PathBuf>,
    /// Also write all that the analysis saw to FILE, for -i. An earlier FILE is kept as FILE.old
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Stop after this long [default: 10s, or when the command exits]
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    duration: Option<Duration>,
    #[command(flatten)]
    waits: WaitRules,
    /// Take every thread's stacks, and not only of those that have held the selected ones up before
    #[arg(long)]
    all_stacks: bool,
    /// How many of the slowest episodes are shown
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    top: usize,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    out: Out<Form>,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    launch: Launch,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let has_command = self.launch.check()?;
        let format = self.out.format(has_command)?;
        self.out.spare(&self.input)?;
        if let Some(path) = &self.capture {
            check_path(path, self.out.output.as_deref())?;
        }
        let selection = Selection {
            command: has_command,
            threads: true,
            ..self.watch.selection()
        };
        let (explanation, to, status) = match &self.input {
            Some(path) => (
                self.import(path, &selection)?,
                self.out.open(false)?,
                Ok(ExitCode::SUCCESS),
            ),
            None => self.watch(selection).await?,
        };
        write(&explanation, format, to)?;
        status
    }

    /// The last is the outcome, which is for after the answer has been written.
    async fn watch(
        &self,
        selection: Selection,
    ) -> Result<(Explanation, Destination, Result<ExitCode>)> {
        require(&selection)?;
        let (stop, has_command) = (Stop::listen()?, selection.command);
        let options = Options {
            event_log: true,
            stacks: capture::KERNEL | capture::USER_MEMORY | capture::OFF_CPU | capture::ON_CPU,
            watches_all: self.all_stacks,
            ..self.tuning.options()
        };
        let schedule = Schedule {
            interval: INTERVAL,
            count: None,
            duration: self.duration.or((!has_command).then_some(DEFAULT_DURATION)),
        };
        // A command keeps the limit that it would have had.
        if !has_command {
            descriptors::allow_many();
        }
        let mut rows = SelectedRows::attach(&options, &selection, Rules::default())?;
        let mut log = EventLog::start(&mut rows.live)?;
        let present = rows.begin(&schedule)?;
        log.watch(&mut rows.live, &present, &selection)?;
        let (start_ns, wall_clock_offset_ns) = EventLog::clocks(&rows.live);
        let start = Start {
            start_ns,
            wall_clock_offset_ns,
            timeline_bytes: memory::headroom().unwrap_or(u64::MAX) / TIMELINES_SHARE,
        };
        let source = Logged {
            rows,
            log,
            investigation: begin(start, self.waits.rules(), self.top),
            recorder: Recorder::default(),
            health: Health::default(),
        };
        let mut sampler = Sampler::new(source, stop, schedule);
        let to = self.out.open(has_command)?;
        if let Some(path) = &self.capture {
            // Now that -o's file is there, any other name for it shows.
            check_path(path, self.out.output.as_deref())?;
            sampler.source.recorder = Recorder::create(path, start)?;
        }
        crate::text::say(match schedule.duration {
            Some(time) => format!(
                "Tracing for {}. Ctrl-C ends early.",
                units::duration(time.as_nanos() as u64)
            ),
            None => "Tracing the command until it exits.".into(),
        });
        let mut child = Child::start(&self.launch, self.out.claims_stdout())?;
        descriptors::allow_many();
        let poll = |source: &mut Logged| source.log.poll(&mut source.rows.live);
        while sampler.next_polling(&mut child, poll).await?.is_some() {}
        let status = sampler.status();
        let (mut explanation, recorded) = sampler.source.finish(start)?;
        explanation.host = present.host();
        Ok((explanation, to, recorded.map(|()| status)))
    }

    fn import(&self, path: &Path, selection: &Selection) -> Result<Explanation> {
        recording::refuse_terminal(path)?;
        let failed = || format!("cannot read {}", path.display());
        let (mut input, data) = Reader::input(path).with_context(failed)?;
        if is_capture(&mut input).with_context(failed)? {
            let capture = Capture::read(input).with_context(failed)?;
            return replay(capture, selection, self.waits.rules(), self.top);
        }
        let reader = Reader::of(input, &data).with_context(failed)?;
        require(selection)?;
        recording::refuse_cgroups(selection)?;
        let mut reader = recording::with_progress(reader, false)?;
        let rules = Rules {
            is_blind: true,
            ..self.waits.rules()
        };
        let explanation = explain(&mut reader, selection, &rules, self.top);
        recording::close(reader, path);
        let explanation = explanation?;
        ensure!(
            !explanation.subjects.is_empty(),
            "no selected thread has an event in the recording: `tracer report {}` lists its processes",
            crate::text::quoted(&path.to_string_lossy())
        );
        Ok(explanation)
    }
}

fn require(selection: &Selection) -> Result<()> {
    if selection.is_everything() {
        bail!(Usage(
            "say what is slow: give -p PID, --comm NAME, -G CGROUP, --pod POD or `-- COMMAND`. `tracer top` shows what is running".into()
        ));
    }
    Ok(())
}

// A watch and its capture both go through these three, which is why their answers are equal.

fn begin(start: Start, rules: Rules, top: usize) -> Investigation {
    Investigation::new(start.start_ns, rules, top).within(start.timeline_bytes)
}

fn end_interval(investigation: &mut Investigation, namer: &dyn Namer) {
    if investigation.is_full() {
        investigation.settle(namer);
    }
}

fn complete(mut explanation: Explanation, mut health: Health, start: Start) -> Explanation {
    let steps = explanation.paths.iter().flat_map(|path| &path.steps);
    let lacks = UnnamedFile::summary(steps.flat_map(|step| &step.frames));
    health.unavailable.extend(lacks);
    explanation.health = health;
    explanation.set_times(start.wall_clock_offset_ns);
    explanation
}

pub(crate) fn replay(
    mut capture: Capture,
    selection: &Selection,
    rules: Rules,
    top: usize,
) -> Result<Explanation> {
    let keeps = narrowing(&capture, selection)?;
    let mut investigation = begin(capture.start, rules, top);
    capture.play(&mut investigation, keeps, end_interval)?;
    let explanation = investigation.finish(capture.end_ns, &capture.holds, &capture.names);
    Ok(complete(explanation, capture.health, capture.start))
}

/// Plays a recording's events, and explains the selected threads' time.
pub(crate) fn explain(
    reader: &mut Reader,
    selection: &Selection,
    rules: &Rules,
    top: usize,
) -> Result<Explanation> {
    let mut events = Events::new(reader, selection)?;
    let (mut records, mut investigation) = (0, None);
    reader.try_for_each(|record| {
        if investigation.is_none() {
            let new = |start_ns| Investigation::new(start_ns, rules.clone(), top);
            investigation = events.time_of(&record).map(new);
        }
        let Some(investigation) = &mut investigation else {
            events.prepare(&record);
            return Ok(());
        };
        events.tell(&record, investigation)?;
        records += 1;
        if records % RECORDS_PER_LOOK == 0 && investigation.is_full() {
            investigation.settle(&NoNames);
        }
        Ok(())
    })?;
    let investigation = investigation
        .context("the recording was set up for scheduler events, but holds none with a time")?;
    let mut explanation = investigation.finish(events.end_ns, &[], &NoNames);
    explanation.health = Events::health(reader);
    if let Some(offset_ns) = reader.metadata().wall_clock_offset_ns {
        explanation.set_times(offset_ns);
    }
    Ok(explanation)
}

fn write(explanation: &Explanation, format: Form, mut to: Destination) -> Result<()> {
    for warning in why::warnings(explanation) {
        crate::text::say(format_args!("tracer: warning: {warning}"));
    }
    let mut bytes = Vec::new();
    match format {
        Form::Table => bytes = why::table(explanation, to.screen()).into(),
        Form::Html => bytes = html::why::render(explanation)?.into(),
        Form::Json => json::write_line(&mut bytes, &why::json(explanation))?,
    }
    Ok(to.write_all(&bytes)?)
}

/// The live ledger, with each interval's events.
struct Logged {
    rows: SelectedRows,
    log: EventLog,
    investigation: Investigation,
    recorder: Recorder,
    health: Health,
}

impl Logged {
    /// With whether the capture, if any, is whole.
    fn finish(mut self, start: Start) -> Result<(Explanation, Result<()>)> {
        let holds = self
            .log
            .holds(&mut self.rows.live, self.investigation.lock_waiters())?;
        let live = &self.rows.live;
        let explanation =
            (self.investigation).finish(live.window().start_ns, &holds, &self.log.names(None));
        self.health.add(self.log.health(live));
        let recorded = (self.recorder).finish(&holds, &self.health, &self.log.names(None));
        Ok((complete(explanation, self.health, start), recorded))
    }
}

impl Source for Logged {
    type Reading = ();

    async fn wait(&mut self, schedule: &Schedule) -> Result<()> {
        self.rows.wait(schedule).await
    }

    fn await_exit(&self, pid: Pid) {
        self.rows.await_exit(pid);
    }

    fn cut(&mut self, schedule: &Schedule) -> Result<()> {
        let (live, selection) = (&mut self.rows.live, &self.rows.selection);
        let all = live.cut(schedule)?;
        let end_ns = live.window().start_ns;
        let mut listener = self.recorder.beside(&mut self.investigation);
        self.log.tell(live, end_ns, &mut listener)?;
        EventLog::name_threads(&all, selection, &mut listener);
        if !selection.has_ids() {
            self.log.watch(live, &all, selection)?;
        }
        let Interval {
            mut health,
            processes,
            ..
        } = self.rows.select(all);
        // What is lacking of memory stalls is worth a warning only where there were some.
        let has_stalled = processes
            .iter()
            .any(|it| it.figures.or_zero(Field::MemoryStall) > 0);
        (health.unavailable).retain(|figure, _| {
            [Field::Throttled.name(), Field::MemoryStall.name(), "cgroup"].contains(&&**figure)
                || (has_stalled
                    && [pressure::ONLY_RECLAIM.0, "memory_shortage"].contains(&&**figure))
        });
        self.health.add(health);
        self.recorder.cut(end_ns, &self.log.names(None));
        end_interval(&mut self.investigation, &self.log.names(None));
        Ok(())
    }

    fn elapsed(&self) -> Duration {
        self.rows.elapsed()
    }

    fn is_over(&self) -> bool {
        self.rows.is_over()
    }
}
