//! The scheduler's tracepoints as typed events, whichever kernel laid their fields out.

use tracer_common::State;

use super::catalog::Catalog;
use super::format::{Field, Format, TaskState};
use super::record::Sample;

pub(crate) const SWITCH: &str = "sched:sched_switch";
pub(crate) const WAKING: &str = "sched:sched_waking";
pub(crate) const WAKEUP: &str = "sched:sched_wakeup";
pub(crate) const WAKEUP_NEW: &str = "sched:sched_wakeup_new";
pub(crate) const RUNTIME: &str = "sched:sched_stat_runtime";
pub(crate) const MIGRATE: &str = "sched:sched_migrate_task";
pub(crate) const STAT_SLEEP: &str = "sched:sched_stat_sleep";
pub(crate) const STAT_BLOCKED: &str = "sched:sched_stat_blocked";
pub(crate) const STAT_IOWAIT: &str = "sched:sched_stat_iowait";
pub(crate) const STAT_WAIT: &str = "sched:sched_stat_wait";
const FORK: &str = "sched:sched_process_fork";

/// A thread that an event names.
#[derive(Clone, Copy)]
pub(crate) struct SchedTask<'a> {
    /// In the first pid namespace, whichever one the recorder was in.
    pub tid: u32,
    fields: &'a TaskFields,
    raw: &'a [u8],
}

impl<'a> SchedTask<'a> {
    /// Its name, and any padding after the NUL.
    #[inline(always)]
    pub fn padded_comm(&self) -> &'a [u8] {
        self.fields.comm.bytes(self.raw).unwrap_or_default()
    }

    pub fn prio(&self) -> Option<i64> {
        self.fields.prio.as_ref()?.read(self.raw)?.as_i64()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    /// `sched_waking`, which can come before the switch that it answers.
    Begun,
    /// `sched_wakeup`: the thread is on a run queue.
    Done,
    /// `sched_wakeup_new`.
    First,
}

#[derive(Clone, Copy)]
pub(crate) enum Sched<'a> {
    Switch {
        prev: SchedTask<'a>,
        state: TaskState<'a>,
        next: SchedTask<'a>,
    },
    Wake {
        task: SchedTask<'a>,
        stage: Wake,
        target_cpu: Option<u64>,
    },
    Runtime {
        task: SchedTask<'a>,
        ns: u64,
    },
    /// One of the schedstats events: the thread has just spent `ns` in `state`.
    Delay {
        task: SchedTask<'a>,
        state: State,
        ns: u64,
    },
    Migrate {
        task: SchedTask<'a>,
        target_cpu: Option<u64>,
    },
    Fork {
        child: SchedTask<'a>,
    },
}

struct TaskFields {
    tid: Field,
    comm: Field,
    prio: Option<Field>,
}

impl TaskFields {
    fn new(format: &Format, prefix: &str) -> Option<Self> {
        let field = |name| format.field(&format!("{prefix}{name}")).cloned();
        Some(Self {
            tid: field("pid")?,
            comm: field("comm")?,
            prio: field("prio"),
        })
    }

    #[inline(always)]
    fn read<'a>(&'a self, raw: &'a [u8]) -> Option<SchedTask<'a>> {
        Some(SchedTask {
            tid: self.tid.uint(raw)? as u32,
            fields: self,
            raw,
        })
    }
}

/// The fields of an event, beside those of its first task.
enum Layout {
    Switch { state: Field, next: Box<TaskFields> },
    Wake(Wake, Option<Field>),
    Runtime(Field),
    Delay(State, Field),
    Migrate(Option<Field>),
    Fork,
}

impl Layout {
    fn new(format: &Format) -> Option<(TaskFields, Self)> {
        let field = |name| format.field(name).cloned();
        let (prefix, layout) = match format.name() {
            SWITCH => (
                "prev_",
                Self::Switch {
                    state: field("prev_state")?,
                    next: TaskFields::new(format, "next_")?.into(),
                },
            ),
            WAKING => ("", Self::Wake(Wake::Begun, field("target_cpu"))),
            WAKEUP => ("", Self::Wake(Wake::Done, field("target_cpu"))),
            WAKEUP_NEW => ("", Self::Wake(Wake::First, field("target_cpu"))),
            RUNTIME => ("", Self::Runtime(field("runtime")?)),
            STAT_SLEEP => ("", Self::Delay(State::SLEEP, field("delay")?)),
            STAT_BLOCKED => ("", Self::Delay(State::BLOCKED, field("delay")?)),
            STAT_IOWAIT => ("", Self::Delay(State::IOWAIT, field("delay")?)),
            STAT_WAIT => ("", Self::Delay(State::RUNQUEUE, field("delay")?)),
            MIGRATE => ("", Self::Migrate(field("dest_cpu"))),
            FORK => ("child_", Self::Fork),
            _ => return None,
        };
        Some((TaskFields::new(format, prefix)?, layout))
    }
}

/// Finds each field once, so that decoding an event looks up no name.
pub(crate) struct Decoder {
    layouts: Vec<Option<(TaskFields, Layout)>>,
    current: Vec<Option<Field>>,
    flags: Vec<Option<Field>>,
}

/// Whether switches were recorded for one command alone.
pub fn follows_a_command(catalog: &Catalog) -> bool {
    (catalog.types().iter()).any(|event| event.name == SWITCH && event.attr.enable_on_exec)
}

impl Decoder {
    pub fn new(catalog: &Catalog) -> Self {
        let formats = || catalog.types().iter().map(|event| event.format.as_deref());
        let common = |name| {
            formats()
                .map(|format| format?.field(name).cloned())
                .collect()
        };
        Self {
            layouts: formats().map(|format| Layout::new(format?)).collect(),
            current: common("common_pid"),
            flags: common("common_flags"),
        }
    }

    /// Whether the event came from an interrupt or a softirq, and so not from the thread that was running.
    pub fn is_in_interrupt(&self, sample: &Sample) -> bool {
        /// `TRACE_FLAG_HARDIRQ`, `TRACE_FLAG_SOFTIRQ` and `TRACE_FLAG_NMI`.
        const INTERRUPTS: u64 = 0x58;
        let field = self.flags.get(sample.event.index).and_then(Option::as_ref);
        let flags = field.and_then(|field| field.uint(sample.raw));
        flags.is_none_or(|flags| flags & INTERRUPTS != 0)
    }

    /// The thread that was running, numbered as process groups are. Any tracepoint has it.
    #[inline(always)]
    pub fn current(&self, sample: &Sample) -> Option<u32> {
        Some(
            self.current
                .get(sample.event.index)?
                .as_ref()?
                .uint(sample.raw)? as u32,
        )
    }

    #[inline(always)]
    pub fn decode<'a>(&'a self, sample: &Sample<'a>) -> Option<Sched<'a>> {
        let (fields, layout) = self.layouts.get(sample.event.index)?.as_ref()?;
        let raw = sample.raw;
        let task = fields.read(raw)?;
        Some(match layout {
            Layout::Switch { state, next } => Sched::Switch {
                prev: task,
                state: state.state(raw)?,
                next: next.read(raw)?,
            },
            Layout::Wake(stage, cpu) => Sched::Wake {
                task,
                stage: *stage,
                target_cpu: cpu.as_ref().and_then(|cpu| cpu.uint(raw)),
            },
            Layout::Runtime(ns) => Sched::Runtime {
                task,
                ns: ns.uint(raw)?,
            },
            Layout::Delay(state, ns) => Sched::Delay {
                task,
                state: *state,
                ns: ns.uint(raw)?,
            },
            Layout::Migrate(cpu) => Sched::Migrate {
                task,
                target_cpu: cpu.as_ref().and_then(|cpu| cpu.uint(raw)),
            },
            Layout::Fork => Sched::Fork { child: task },
        })
    }
}

/// The ledger's state for a thread that leaves its CPU. A switch doesn't say whether D is for I/O.
#[inline(always)]
pub(crate) fn ledger_state(state: TaskState) -> State {
    if state.is_runnable() {
        return State::RUNQUEUE;
    }
    state
        .letters()
        .fold(State::SLEEP, |so_far, letter| match letter {
            b'X' | b'Z' | b'x' => State::DEAD,
            b'T' | b't' => State::STOPPED,
            b'D' => State::BLOCKED,
            // Before Linux 4.14, an idle kernel thread was `D|N`.
            b'N' => State::SLEEP,
            _ => so_far,
        })
}
