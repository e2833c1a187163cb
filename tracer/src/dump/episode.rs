//! Episodes and their paths, as `why` writes them and as `run --slow` stores them.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PodNames;
use super::frames::{Frames, frame_of, line_of};
use crate::model::explanation::{self as model, End, OnKind};
use crate::model::slow::{self, Program};
use crate::model::{Cgroup, FamilyKey, Field, Name, Pid, ProcessGroup, Threads, Tid, Verdict};

pub const LISTED_PIDS: usize = 32;
/// A stored path is followed this far, which bounds the depth of every tree that is made of paths. tracer writes far shorter ones.
const MAX_STEPS: usize = 64;

const KINDS: [(OnKind, &str); 13] = [
    (OnKind::Socket, "socket"),
    (OnKind::File, "file"),
    (OnKind::Pipe, "pipe"),
    (OnKind::Lock, "lock"),
    (OnKind::Timer, "timer"),
    (OnKind::Child, "child"),
    (OnKind::Cpu, "cpu"),
    (OnKind::Quota, "quota"),
    (OnKind::Memory, "memory"),
    (OnKind::Queue, "queue"),
    (OnKind::Network, "network"),
    (OnKind::Runtime, "runtime"),
    (OnKind::Other, "other"),
];

const ENDS: [(End, &str); 15] = [
    (End::StillWaiting, "still_waiting"),
    (End::TimedOut, "timed_out"),
    (End::Deadlock, "deadlock"),
    (End::Killed, "killed"),
    (End::Network, "network"),
    (End::NoReply, "no_reply"),
    (End::WakerIdle, "waker_idle"),
    (End::OtherClient, "other_client"),
    (End::Interrupt, "interrupt"),
    (End::KernelThread, "kernel_thread"),
    (End::Outside, "outside_namespace"),
    (End::Missed, "lost_events"),
    (End::Forgotten, "forgotten"),
    (End::TooDeep, "too_deep"),
    (End::TooMany, "too_many_paths"),
];

fn word<T: PartialEq>(table: &[(T, &str)], value: T) -> Name {
    let entry = table.iter().find(|entry| entry.0 == value);
    entry.map_or("", |entry| entry.1).into()
}

fn meaning<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    Some(table.iter().find(|entry| entry.1 == word)?.0)
}

/// A request, or else a thread's work from one idle wait to the next.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct Episode {
    /// When it began, in UTC.
    #[schemars(extend("format" = "date-time"))]
    time: Option<String>,
    /// The same, from the start of the run.
    offset_ns: u64,
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Name>,
    #[serde(flatten)]
    who: Who,
    ns: u64,
    /// Whether its start or its end was not seen, so that it was longer.
    cut: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    request: bool,
    /// Of a request that hangs: how many of its program's did then.
    #[serde(skip_serializing_if = "Option::is_none")]
    hung: Option<u64>,
    /// Whether it had not ended. It is then stored again later.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ongoing: bool,
    /// Whether it may be just its thread's ordinary job. It then makes no finding.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    background: bool,
    /// Only from `why`.
    #[serde(skip_serializing_if = "Option::is_none")]
    usual_ns: Option<u64>,
    /// They add up to `ns`, and the most time comes first.
    paths: Vec<Path>,
}

/// One thread, or several that were merged.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct Who {
    /// Of several processes, the one with the most time.
    pid: Option<u32>,
    /// The first 32.
    pids: Vec<u32>,
    /// Only if `pids` doesn't list them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    process_count: Option<usize>,
    /// Null for several threads.
    tid: Option<u32>,
    comm: Name,
    /// The process's name.
    process: Name,
    #[serde(flatten)]
    whereabouts: Whereabouts,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Whereabouts {
    cgroup: Option<Name>,
    #[serde(flatten)]
    names: PodNames,
}

/// A selected thread, whom it waited for, and so on. The last step is where the time went.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Path {
    ns: u64,
    steps: Vec<Step>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct Step {
    #[serde(flatten)]
    who: Who,
    state: Name,
    /// All the time that went through it. In a deadlock, how long it has waited.
    ns: u64,
    #[serde(flatten)]
    stack: Frames,
    /// The frame that tells most.
    place: Option<Name>,
    /// Its `file:line`, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    line: Option<String>,
    on: Option<On>,
    /// Who else had the CPU or the disk meanwhile.
    culprits: Vec<StepCulprit>,
    /// Whether their shares are a model, as they are of a disk.
    culprits_modelled: bool,
    /// Of a queue: the local processes whose requests its workers had in hand meanwhile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    clients: Vec<StepCulprit>,
    /// Why the path can't be followed further.
    end: Option<Name>,
    /// Why it is not idle. Only a sleep of the episode's own thread has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct On {
    /// socket, file, pipe, lock, timer, child, cpu, quota, memory, queue, network, runtime or other.
    kind: Name,
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<Name>,
    /// Of a queue: how many threads took requests from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct StepCulprit {
    pid: Option<u32>,
    pids: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process_count: Option<usize>,
    comm: Name,
    #[serde(flatten)]
    whereabouts: Whereabouts,
    ns: u64,
}

/// A thread whose wait has not ended.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stuck {
    #[serde(flatten)]
    step: Step,
    /// Who has the lock that it waits for.
    owner: Option<Who>,
}

/// One program's episodes that ended over the threshold, be they listed or not.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SlowCount {
    comm: Name,
    #[serde(flatten)]
    whereabouts: Whereabouts,
    count: u64,
    ns: u64,
}

impl Episode {
    pub fn new(episode: &model::Episode) -> Self {
        Self {
            time: episode.time.map(|time| format!("{time:.6}")),
            offset_ns: episode.start_ns,
            host: episode.host.clone(),
            who: Who::new(&episode.group),
            ns: episode.ns,
            cut: episode.is_cut,
            request: episode.is_request,
            hung: Some(episode.hung).filter(|&count| count > 0),
            ongoing: episode.is_ongoing,
            background: episode.is_background,
            usual_ns: episode.usual_ns,
            paths: episode.paths.iter().map(Path::new).collect(),
        }
    }

    /// One that has no step tells nothing.
    pub fn into_model(self) -> Option<model::Episode> {
        let paths = self.paths.into_iter().filter(|path| !path.steps.is_empty());
        let paths: Vec<_> = paths.map(Path::into_model).collect();
        (!paths.is_empty()).then(|| model::Episode {
            start_ns: self.offset_ns,
            time: self.time.and_then(|time| time.parse::<Timestamp>().ok()),
            host: None,
            group: self.who.into_model(),
            ns: self.ns,
            is_cut: self.cut,
            is_request: self.request,
            hung: self.hung.unwrap_or(0),
            is_ongoing: self.ongoing,
            is_background: self.background,
            paths,
            usual_ns: self.usual_ns,
            lanes: Vec::new(),
        })
    }
}

impl Who {
    pub fn new(group: &Threads) -> Self {
        let processes = &group.processes;
        let pids: Vec<_> = processes
            .pids
            .iter()
            .take(LISTED_PIDS)
            .map(|pid| pid.0)
            .collect();
        Self {
            pid: pids.first().copied(),
            process_count: processes
                .count
                .map(|count| count as usize)
                .filter(|&count| count > pids.len()),
            pids,
            tid: group.tid.map(|tid| tid.0),
            comm: group.comm.clone(),
            process: processes.comm.clone(),
            whereabouts: Whereabouts::new(processes.cgroup.as_ref()),
        }
    }

    fn into_model(mut self) -> Threads {
        self.pids.extend(self.pid.filter(|_| self.pids.is_empty()));
        let count = self.process_count.unwrap_or(self.pids.len());
        self.pids.truncate(Threads::MAX_PIDS);
        let cgroup = self.whereabouts.into_model();
        let process_comm = if self.process.is_empty() {
            &self.comm
        } else {
            &self.process
        };
        Threads {
            // A dump doesn't keep the parent.
            family: FamilyKey::of_siblings(Pid(0), process_comm, &cgroup).id(),
            tid: self.tid.filter(|_| !self.pids.is_empty()).map(Tid),
            threads: self.pids.len(),
            processes: ProcessGroup {
                count: Some(count.max(self.pids.len()) as u64),
                ..ProcessGroup::of_pids(
                    process_comm.clone(),
                    cgroup,
                    self.pids.into_iter().map(Pid).collect(),
                )
            },
            comm: self.comm,
            shortage: None,
        }
    }
}

impl Whereabouts {
    fn new(cgroup: Option<&Cgroup>) -> Self {
        Self {
            cgroup: cgroup.map(|it| it.path.clone()),
            names: PodNames::of(cgroup),
        }
    }

    fn into_model(self) -> Option<Cgroup> {
        self.names.onto(self.cgroup)
    }
}

impl Path {
    pub fn new(path: &model::Path) -> Self {
        Self {
            ns: path.ns,
            steps: path.steps.iter().map(|step| Step::new(step)).collect(),
        }
    }

    fn into_model(mut self) -> model::Path {
        if self.steps.len() > MAX_STEPS {
            self.steps.truncate(MAX_STEPS);
            self.steps[MAX_STEPS - 1].end = Some(word(&ENDS, End::TooDeep));
        }
        let steps = self
            .steps
            .into_iter()
            .map(|step| Arc::new(step.into_model()));
        model::Path {
            ns: self.ns,
            steps: steps.collect(),
        }
    }
}

impl Step {
    pub fn new(step: &model::Step) -> Self {
        Self {
            who: Who::new(&step.group),
            state: step.state.word().into(),
            ns: step.ns,
            stack: Frames::new(&step.frames),
            place: Some(step.place.name().clone()).filter(|place| !place.is_empty()),
            line: line_of(&step.place),
            on: step.on.as_ref().map(|on| On {
                kind: word(&KINDS, on.kind),
                name: on.name.clone(),
                device: on.device.clone(),
                workers: on.workers,
            }),
            culprits: step.culprits.iter().map(StepCulprit::new).collect(),
            clients: step.clients.iter().map(StepCulprit::new).collect(),
            culprits_modelled: step.device().is_some(),
            end: step.end.map(|end| word(&ENDS, end)),
            reason: step.verdict.map(|verdict| verdict.name().into()),
        }
    }

    fn into_model(self) -> model::Step {
        let state = Field::STATES
            .into_iter()
            .find(|state| state.word() == &*self.state);
        model::Step {
            group: self.who.into_model(),
            state: state.unwrap_or(Field::Unknown),
            frames: self.stack.into_model(),
            place: frame_of(self.place.unwrap_or_default(), self.line.as_deref()),
            on: self.on.map(|on| model::On {
                kind: meaning(&KINDS, &on.kind).unwrap_or(OnKind::Other),
                name: on.name,
                device: on.device,
                workers: on.workers,
            }),
            ns: self.ns,
            culprits: self
                .culprits
                .into_iter()
                .map(StepCulprit::into_model)
                .collect(),
            clients: self
                .clients
                .into_iter()
                .map(StepCulprit::into_model)
                .collect(),
            end: self.end.and_then(|end| meaning(&ENDS, &end)),
            verdict: (Verdict::ALL.iter().copied())
                .find(|it| Some(it.name()) == self.reason.as_deref()),
        }
    }
}

impl StepCulprit {
    pub fn new((group, ns): &(Threads, u64)) -> Self {
        let Who {
            pid,
            pids,
            process_count,
            process,
            whereabouts,
            ..
        } = Who::new(group);
        Self {
            pid,
            pids,
            process_count,
            comm: process,
            whereabouts,
            ns: *ns,
        }
    }

    fn into_model(self) -> (Threads, u64) {
        let Self {
            pid,
            pids,
            process_count,
            comm,
            whereabouts,
            ns,
        } = self;
        (
            Who {
                pid,
                pids,
                process_count,
                comm,
                whereabouts,
                ..Who::default()
            }
            .into_model(),
            ns,
        )
    }
}

impl Stuck {
    pub fn new(stuck: &model::Stuck) -> Self {
        Self {
            step: Step {
                ns: stuck.ns,
                ..Step::new(&stuck.step)
            },
            owner: stuck.owner.as_ref().map(Who::new),
        }
    }

    pub(super) fn into_model(self) -> model::Stuck {
        model::Stuck {
            ns: self.step.ns,
            step: self.step.into_model(),
            owner: self.owner.map(Who::into_model),
        }
    }
}

impl SlowCount {
    pub(super) fn new(((comm, cgroup), count): (&Program, &slow::SlowCount)) -> Self {
        Self {
            comm: comm.clone(),
            whereabouts: Whereabouts::new(cgroup.as_ref()),
            count: count.count,
            ns: count.ns,
        }
    }

    pub(super) fn into_model(self) -> (Program, slow::SlowCount) {
        let Self {
            comm,
            whereabouts,
            count,
            ns,
        } = self;
        (
            (comm, whereabouts.into_model()),
            slow::SlowCount { count, ns },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_keeps_its_count_of_processes_past_those_that_are_listed() {
        let group = Threads {
            processes: ProcessGroup::of_pids("pool".into(), None, (1..=200).map(Pid).collect()),
            ..Threads::default()
        };
        let text = serde_json::to_string(&StepCulprit::new(&(group, 1))).unwrap();
        let (mut read, _) = serde_json::from_str::<StepCulprit>(&text)
            .unwrap()
            .into_model();
        read.include(&read.clone());
        assert_eq!(
            (read.processes.pids.len(), read.processes.count),
            (32, Some(200))
        );
    }
}
