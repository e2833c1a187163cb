//! Gives a tree's steps their names, merges those that then look alike, and lists its paths.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use tracer_common::State;

use super::key::{Key, Label, NodeId, ROOT};
use super::lanes;
use super::tally::{Members, Tally};
use super::tree::{Node, Tree};
use crate::model::event::Namer;
use crate::model::explanation::{End, LENGTH_CLASSES, Lane, Mark, On, OnKind, Path, Step, abridge};
use crate::model::{CallId, Field, Frame, ProcessGroup, StackId, Threads, cpus_in_words, frame};

/// A family with more processes than this is one culprit.
const LISTED_PROCESSES: usize = 8;
const MAX_CULPRITS: usize = 16;

/// Each path, with its time by the class of its episodes' lengths. The most time comes first.
pub fn of(tree: &Tree, namer: &dyn Namer) -> Vec<(Path, [u64; LENGTH_CLASSES])> {
    paths(tree, namer, |node| step(node, namer))
}

fn paths(
    tree: &Tree,
    namer: &dyn Namer,
    step_of: impl Fn(&Node) -> Step,
) -> Vec<(Path, [u64; LENGTH_CLASSES])> {
    // Two calls in one function differ by their addresses, and not by their names.
    let mut merged = vec![tree.nodes[ROOT as usize].clone()];
    let (mut ids, mut by_look) = (vec![ROOT], HashMap::default());
    for node in &tree.nodes[1..] {
        let parent = ids[node.parent as usize];
        let bare = Key {
            stack: StackId::default(),
            peer: 0,
            verdict: None,
            ..node.key
        };
        // In the middle of a path, whom a step waits for matters more than where, and most of its time tells that.
        let is_middle = node.depth > 1 && node.own_ns == [0; LENGTH_CLASSES];
        let frames = (!is_middle).then(|| frame::names(&namer.frames(node.key.stack)));
        let look = (parent, bare, frames, namer.object(node.key.peer));
        let id = *by_look.entry(look).or_insert_with(|| {
            merged.push(Node::new(node.key, parent, node.depth));
            merged.len() as NodeId - 1
        });
        merged[id as usize].merge(node);
        if !matches!(node.key.state, State::RUN | State::RUNQUEUE) {
            merged[id as usize]
                .stacks
                .add(node.key.stack, node.members.ns, || ());
        }
        ids.push(id);
    }

    let mut steps: Vec<Vec<Arc<Step>>> = vec![Vec::new()];
    let mut paths = Vec::new();
    for node in &merged[1..] {
        let mut own = steps[node.parent as usize].clone();
        own.push(Arc::new(step_of(node)));
        let ns = node.own_ns.iter().sum();
        if ns > 0 {
            let steps = without_idle_waker(own.clone());
            paths.push((Path { ns, steps }, node.own_ns));
        }
        steps.push(own);
    }
    paths.sort_by_key(|(path, _)| Reverse(path.ns));
    paths
}

/// An idle thread is no cause, so such a path ends at the step that waited for it.
fn without_idle_waker(mut steps: Vec<Arc<Step>>) -> Vec<Arc<Step>> {
    if let [.., waiter, waker] = &mut steps[..]
        && waker.end == Some(End::WakerIdle)
    {
        let waiter = Arc::make_mut(waiter);
        (waiter.end, waiter.clients) = (waker.end, Vec::new());
        steps.pop();
    }
    steps
}

/// The largest paths, with their innermost frames and their calls' ids, for storing. The last stands for all the others.
pub fn brief(tree: &Tree, namer: &dyn Namer) -> Vec<Path> {
    const FRAMES: usize = 48;
    const CALLS: usize = 4;
    let with_calls = |node: &Node| {
        let mut step = step(node, namer);
        if let Some(on) = &mut step.on {
            let calls = node.calls.ranked().into_iter().take(CALLS);
            on.calls = Vec::from_iter(calls.map(|(tag, ns, _)| (CallId::of_tag(tag), ns)));
        }
        step
    };
    let mut paths = Vec::from_iter(paths(tree, namer, with_calls).into_iter().map(|it| it.0));
    abridge(&mut paths);
    for step in paths.iter_mut().flat_map(|path| &mut path.steps) {
        if let Some(extra @ 1..) = step.frames.len().checked_sub(FRAMES) {
            Arc::make_mut(step)
                .frames
                .splice(..=extra, ["[truncated]".into()]);
        }
    }
    paths
}

pub fn step(node: &Node, namer: &dyn Namer) -> Step {
    let Key { state, on, end, .. } = node.key;
    let frames = match state {
        State::RUN | State::RUNQUEUE => shared_frames(&node.stacks, namer),
        _ => commonest_frames(node, namer),
    };
    let mut group = node.members.group(node.key.family);
    // A task belongs to no one thread.
    if node.key.task.is_some() {
        (group.tid, group.comm) = (None, group.processes.comm.clone());
    }
    let client = |(family, ns, members): (_, _, &Members)| (members.group(family), ns);
    let clients = node.clients.ranked().into_iter().take(MAX_CULPRITS);
    Step {
        state: Field::STATES[state.index()],
        place: frame::place(&frames, 1).pop().cloned().unwrap_or_default(),
        frames,
        on: on.map(|kind| On {
            kind,
            name: name_of_object(node, kind, namer).into(),
            device: namer
                .object(node.key.peer)
                .filter(|_| state == State::IOWAIT),
            workers: (kind == OnKind::Queue).then_some(node.workers.max(1)),
            passage: node.key.passage,
            calls: Vec::new(),
        }),
        group,
        clients: clients.map(client).collect(),
        ns: node.members.ns,
        culprits: culprits(node, namer),
        end,
        verdict: node.key.verdict,
        task: node.key.task,
    }
}

/// Of an episode that began at `start_ns`.
pub fn lanes(tree: &Tree, start_ns: u64, namer: &dyn Namer) -> Vec<Lane> {
    let mut steps = HashMap::default();
    let mut mark = |mark: lanes::Mark| {
        let node = &tree.nodes[mark.main.0 as usize];
        let step = (steps.entry(mark.main.0)).or_insert_with(|| Arc::new(step(node, namer)));
        Mark {
            start_ns: mark.from_ns - start_ns,
            ns: mark.to_ns - mark.from_ns,
            step: step.clone(),
            is_cause: node.own_ns != [0; LENGTH_CLASSES],
            count: mark.count,
        }
    };
    let lane = |(group, marks): (_, Vec<_>)| Lane {
        group,
        marks: marks.into_iter().map(&mut mark).collect(),
    };
    tree.lanes
        .iter()
        .flat_map(|it| it.in_order())
        .map(lane)
        .collect()
}

fn commonest_frames(node: &Node, namer: &dyn Namer) -> Vec<Frame> {
    let mut stacks = node.stacks.ranked().into_iter().map(|(stack, ..)| stack);
    namer.frames(
        stacks
            .find(|&stack| stack != StackId::default())
            .unwrap_or(node.key.stack),
    )
}

/// The frames that more than half of the samples are under.
fn shared_frames(stacks: &Tally<StackId>, namer: &dyn Namer) -> Vec<Frame> {
    let ranked = stacks.ranked().into_iter();
    let ranked = ranked.filter(|&(stack, ..)| stack != StackId::default());
    let mut stacks: Vec<_> = ranked
        .map(|(stack, weight, _)| (namer.frames(stack), weight))
        .collect();
    let whole: u64 = stacks.iter().map(|stack| stack.1).sum();
    let mut shared: Vec<Frame> = Vec::new();
    loop {
        let depth = shared.len();
        let frames = || {
            stacks
                .iter()
                .filter_map(|(frames, weight)| Some((frames.get(depth)?, *weight)))
        };
        let Some((name, _)) = heaviest(frames().map(|(frame, weight)| (frame.name(), weight)))
            .filter(|&(_, weight)| weight > whole / 2)
        else {
            return shared;
        };
        // Its line is the one that has the most of them.
        let lines = frames().filter(|(frame, _)| frame.name() == name);
        shared.extend(heaviest(lines).map(|(frame, _)| frame.clone()));
        stacks.retain(|(frames, _)| {
            frames.get(depth).map(Frame::name) == shared.last().map(Frame::name)
        });
    }
}

/// The key with the greatest sum of weights, and that sum.
fn heaviest<K: Hash + Ord>(weighted: impl Iterator<Item = (K, u64)>) -> Option<(K, u64)> {
    let mut sums: HashMap<K, u64> = HashMap::default();
    weighted.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.into_iter()
        .max_by(|a, b| (a.1, &b.0).cmp(&(b.1, &a.0)))
}

fn name_of_object(node: &Node, kind: OnKind, namer: &dyn Namer) -> String {
    let name = |key: u64| match (kind, node.key.label) {
        (OnKind::Cpu, _) => format!("CPU {key}"),
        (_, Label::Futex) => format!("{} {key:#x}", On::FUTEX),
        _ => namer.object(key).as_deref().unwrap_or("[unknown]").into(),
    };
    match node.key.label {
        Label::Timer => return "sleep".into(),
        Label::Timeout => return "timeout".into(),
        Label::Poll => return "poll".into(),
        Label::Child => return "wait".into(),
        Label::PageFault => return On::PAGE_FAULT.into(),
        Label::Reclaim => return "reclaim or swap".into(),
        Label::KernelLock => return On::KERNEL_LOCK.into(),
        Label::Disk => return "disk".into(),
        Label::ListenQueue => return format!("listen queue of {}", name(node.key.peer)),
        Label::ReceiveQueue => return format!("receive queue of {}", name(node.key.peer)),
        Label::InternalQueue => return format!("internal queue of {}", name(node.key.peer)),
        Label::Runtime => return "runtime".into(),
        Label::Gil => return On::GIL.into(),
        Label::Gc => return "garbage collection".into(),
        Label::Pool => return "semaphore or pool".into(),
        Label::Lock => return On::LOCK.into(),
        Label::Channel => return "channel or queue".into(),
        Label::Socket => return On::SOCKET.into(),
        Label::Scheduler => return On::SCHEDULER.into(),
        Label::SystemCall => return On::SYSTEM_CALL.into(),
        Label::Sync => return On::SYNC.into(),
        _ if kind == OnKind::Quota => return quota(node),
        _ => {}
    }
    // A file that is made anew each time has many keys, and one name.
    let objects = node.objects.ranked().into_iter();
    match heaviest(objects.map(|(key, ns, _)| (name(key), ns))) {
        Some((name, ns)) if ns >= node.objects.ns / 10 * 9 => name,
        Some((name, _)) => format!("{name} and others"),
        None => "[unknown]".into(),
    }
}

fn quota(node: &Node) -> String {
    let members = node.members.ranked();
    match members.iter().find_map(|member| member.2.quota.as_ref()) {
        Some(quota) => format!("{} ({})", quota.cgroup, cpus_in_words(quota.cpus())),
        None => (members
            .first()
            .and_then(|member| member.2.cgroup.as_deref()))
        .unwrap_or("[unknown]")
        .into(),
    }
}

fn culprits(node: &Node, namer: &dyn Namer) -> Vec<(Threads, u64)> {
    let writeback = |(key, ns, _)| {
        let comm = ProcessGroup::WRITEBACK;
        let group = Threads {
            processes: ProcessGroup::of_pids(comm.into(), namer.cgroup(key), Vec::new()),
            comm: comm.into(),
            family: key,
            ..Threads::default()
        };
        (group, ns)
    };
    let mut culprits: Vec<_> = node.writeback.ranked().into_iter().map(writeback).collect();
    for (family, _, members) in node.culprits.ranked() {
        // A thread that waits for a disk has requests of its own there.
        let members = match node.key.state {
            State::IOWAIT => &members.without(&node.members),
            _ => members,
        };
        let ns = members.ns;
        match members.by_process() {
            many if many.len() > LISTED_PROCESSES => culprits.push((members.group(family), ns)),
            few => culprits.extend(
                few.iter()
                    .map(|threads| (threads.group(family), threads.ns)),
            ),
        }
    }
    culprits.sort_by_key(|culprit| Reverse(culprit.1));
    culprits.truncate(MAX_CULPRITS);
    culprits
}
