//! A path and its steps.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::frames::{Frames, frame_of, line_of};
use super::who::{StepCulprit, Who};
use crate::model::explanation::{self as model, End, OnKind};
use crate::model::{CallKind, Delay, Field, Name, Passage, Verdict};

/// A stored path is followed this far, which bounds the depth of every tree that is made of paths. tracer writes far shorter ones.
const MAX_STEPS: usize = 64;

const KINDS: [(OnKind, &str); 17] = [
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
    (OnKind::Peer, "peer"),
    (OnKind::Runtime, "runtime"),
    (OnKind::Gc, "gc"),
    (OnKind::Pool, "pool"),
    (OnKind::Channel, "channel"),
    (OnKind::Other, "other"),
];

const ENDS: [(End, &str); 16] = [
    (End::StillWaiting, "still_waiting"),
    (End::TimedOut, "timed_out"),
    (End::Deadlock, "deadlock"),
    (End::Killed, "killed"),
    (End::Network, "network"),
    (End::NoReply, "no_reply"),
    (End::NoPartner, "no_partner"),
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

const DELAYS: [(Delay, &str); 4] = [
    (Delay::Nagle, "nagle"),
    (Delay::Window, "window"),
    (Delay::Retransmission, "retransmission"),
    (Delay::RoundTrip, "round_trip"),
];

fn word<T: PartialEq>(table: &[(T, &str)], value: T) -> Name {
    let entry = table.iter().find(|entry| entry.0 == value);
    entry.map_or("", |entry| entry.1).into()
}

fn meaning<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    Some(table.iter().find(|entry| entry.1 == word)?.0)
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
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schemars(!skip_deserializing)]
    host: Option<Name>,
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
    /// On the network: nagle, window, retransmission or round_trip.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Name>,
    /// On the network, or at a peer: whether the time is estimated, and not measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated: Option<bool>,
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
    /// Whether it is a step of a runtime's task, such as a goroutine, and of no thread.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    task: bool,
    /// Whether it is an inference that this task is the request's, or has what the step before waits for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inferred: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct On {
    /// socket, file, pipe, lock, timer, child, cpu, quota, memory, queue, network, peer, runtime, gc, pool, channel or other.
    kind: Name,
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<Name>,
    /// Of a queue: how many threads took requests from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
    /// On the network, or at a peer: call, connect or dns. It is left out if the step is a server's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    call: Option<Name>,
    /// At a peer, only from `run --slow`: `[id, ns]` of the longest calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    calls: Vec<(String, u64)>,
}

/// A thread whose wait has not ended.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stuck {
    #[serde(flatten)]
    step: Step,
    /// Who has the lock that it waits for.
    owner: Option<Who>,
}

impl Path {
    pub fn new(path: &model::Path) -> Self {
        Self {
            ns: path.ns,
            steps: path.steps.iter().map(|step| Step::new(step)).collect(),
        }
    }

    /// One that has no step tells nothing.
    pub(super) fn into_model(mut self) -> Option<model::Path> {
        if self.steps.len() > MAX_STEPS {
            self.steps.truncate(MAX_STEPS);
            self.steps[MAX_STEPS - 1].end = Some(word(&ENDS, End::TooDeep));
        }
        let steps = self
            .steps
            .into_iter()
            .map(|step| Arc::new(step.into_model()));
        let path = model::Path {
            ns: self.ns,
            steps: steps.collect(),
        };
        (!path.steps.is_empty()).then_some(path)
    }
}

impl Step {
    pub fn new(step: &model::Step) -> Self {
        let passage = step.passage();
        Self {
            host: step.group.host.clone(),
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
                call: passage.and_then(|it| it.call).map(|it| it.word().into()),
                calls: Vec::from_iter(on.calls.iter().map(|(id, ns)| (id.to_string(), *ns))),
            }),
            cause: passage.and_then(|it| it.delay).map(|it| word(&DELAYS, it)),
            estimated: passage.map(|it| it.is_estimated),
            culprits: step.culprits.iter().map(StepCulprit::new).collect(),
            clients: step.clients.iter().map(StepCulprit::new).collect(),
            culprits_modelled: step.device().is_some(),
            end: step.end.map(|end| word(&ENDS, end)),
            reason: step.verdict.map(|verdict| verdict.name().into()),
            task: step.task.is_some(),
            inferred: step.task.is_some_and(|it| it.is_inferred),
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
                passage: self.estimated.map(|is_estimated| Passage {
                    delay: self.cause.and_then(|it| meaning(&DELAYS, &it)),
                    call: on.call.and_then(|it| CallKind::of_word(&it)),
                    is_estimated,
                }),
                calls: (on.calls.iter())
                    .filter_map(|(id, ns)| Some((id.parse().ok()?, *ns)))
                    .collect(),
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
            task: self.task.then_some(model::TaskStep {
                is_inferred: self.inferred,
            }),
        }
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
