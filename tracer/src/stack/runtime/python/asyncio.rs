//! The job that reads asyncio's tasks: where each awaits, and which connection it has.

use bytemuck::Zeroable;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tracer_common::python::{Frame, MAX_FRAMES, Stack};

use super::layout::Layout;
use super::objects::Objects;
use crate::host::process::Memory;
use crate::stack::runtime::hooks::Words;
use crate::worker::{Job, pod};

const MAX_TASKS: usize = 1 << 14;
const MAX_THREADS: usize = 1 << 10;
/// The search for a task's connection starts from this many locals of this many outer frames, and goes this far.
const MAX_LOCALS: u64 = 32;
const OUTER_FRAMES: usize = 3;
const MAX_HOPS: usize = 5;
const MAX_VISITS: usize = 256;
/// A coroutine's state while it awaits.
const AWAITING: u8 = -1_i8 as u8;

#[derive(Serialize, Deserialize)]
pub struct ReadTasks {
    pub(super) layout: Layout,
    pub(super) tid: u32,
    /// As the last job found it, or 0.
    pub(super) registry: u64,
    /// The connections whose tasks are wanted.
    pub(super) descriptors: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Awaiting {
    /// Innermost first.
    pub(super) frames: Vec<AwaitingFrame>,
    /// The first argument of the innermost, which is what it awaits if that is a lock or a queue, and the name of its type.
    pub(super) subject: (u64, String),
    pub(super) descriptor: Option<u64>,
    /// The objects whose `async with` it is in, or is entering.
    pub(super) entered: Vec<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AwaitingFrame(#[serde(with = "pod")] pub(super) Frame);

impl Job for ReadTasks {
    /// With the registry.
    type Reply = Option<(u64, Vec<Awaiting>)>;

    fn run(self, _: u64) -> Self::Reply {
        // Each reads a page once. A task that is the same in both did not run between them.
        let [first, second] = [Memory::of(self.tid).ok()?, Memory::of(self.tid).ok()?];
        let [first, second] = [&first, &second].map(|it| Objects::new(it, &self.layout));
        let registry = Some(self.registry).filter(|&it| first.is(it, "set"));
        let registry = registry.or_else(|| find_registry(&first))?;
        let tasks = first.weak_members(registry).chain(linked_tasks(&first));
        let wanted = HashSet::from_iter(self.descriptors);
        let read = |task| {
            let frames = awaited_frames(&first, task)?;
            let subject = *locals(&first, *frames.last()?).first().unwrap_or(&0);
            let mut outer = frames
                .iter()
                .take(OUTER_FRAMES)
                .filter(|_| !wanted.is_empty());
            let near = outer.find_map(|&frame| nearest_descriptors(&first, locals(&first, frame)));
            let descriptor = near.and_then(|all| all.into_iter().find(|it| wanted.contains(it)));
            let subject = (subject, first.type_of(subject).name.clone());
            let entered = frames.iter().flat_map(|&frame| entered(&first, frame));
            let awaiting = Awaiting {
                frames: Vec::new(),
                subject,
                descriptor,
                entered: entered.collect(),
            };
            Some((task, positions(&first, &frames), awaiting))
        };
        let found = Vec::from_iter(tasks.take(MAX_TASKS).filter_map(read));
        let mut prints = HashMap::default();
        let interpreter = &self.layout.interpreter;
        let confirmed = found.into_iter().filter_map(|(task, before, awaiting)| {
            (positions(&second, &awaited_frames(&second, task)?) == before).then_some(())?;
            let frame = |&[address, code, instruction]: &[u64; 3]| {
                let print = || interpreter.fingerprint(&Words(second.memory), code);
                AwaitingFrame(Frame {
                    address,
                    code,
                    instruction,
                    fingerprint: *prints.entry(code).or_insert_with(print),
                    marker: 0,
                })
            };
            Some(Awaiting {
                frames: before.iter().rev().map(frame).collect(),
                ..awaiting
            })
        });
        Some((registry, confirmed.collect()))
    }
}

fn threads(objects: &Objects) -> impl Iterator<Item = u64> {
    let interpreter = &objects.layout.interpreter;
    let first = objects.word(
        objects.word(interpreter.main, 0),
        interpreter.interpreter_threads.into(),
    );
    let next = |&state: &u64| Some(objects.word(state, interpreter.thread_next.into()));
    let all = std::iter::successors(Some(first), next);
    all.take_while(|&it| it != 0).take(MAX_THREADS)
}

/// The set in which `asyncio.tasks` keeps the tasks. A thread that runs a loop is in a module that has imported that one.
fn find_registry(objects: &Objects) -> Option<u64> {
    let globals_offset = match objects.layout.minor {
        10 => 48,
        11 => 8,
        _ => 24,
    };
    let (mut stack, mut seen) = (Stack::zeroed(), HashSet::default());
    let in_module = |globals| {
        let module = objects
            .global(globals, "tasks")
            .filter(|&it| objects.is(it, "module"))?;
        let global = |name| objects.global(objects.word(module, 16), name);
        let weak_set = global("_scheduled_tasks").or_else(|| global("_all_tasks"))?;
        objects
            .attributes(weak_set)
            .into_iter()
            .find(|&it| objects.is(it, "set"))
    };
    threads(objects).find_map(|state| {
        (objects.layout.interpreter).walk(&Words(objects.memory), state, &mut stack, |_| 0);
        let frames = stack.frames.iter().take(stack.depth as usize);
        let globals = frames.map(|frame| objects.word(frame.address, globals_offset));
        globals
            .filter(|&it| seen.insert(it) && objects.is(it, "dict"))
            .find_map(in_module)
    })
}

/// From 3.14, most tasks are in a circular list that starts in their thread's state. Its place there, and in a task, varies.
fn linked_tasks(objects: &Objects) -> Vec<u64> {
    const STATE_WORDS: u64 = 160;
    const TASK_WORDS: u64 = 32;
    let list_at = |head: u64| {
        let first = objects.word(head, 0);
        (first != head && objects.word(first, 8) == head).then_some(())?;
        let is_task = |&into: &u64| {
            objects
                .type_of(first.wrapping_sub(into))
                .name
                .ends_with("Task")
        };
        let into = (2..TASK_WORDS).map(|words| 8 * words).find(is_task)?;
        let links = std::iter::successors(Some(first), |&link| Some(objects.word(link, 0)));
        let links = links
            .take_while(|&link| link != head && link != 0)
            .take(MAX_TASKS);
        Some(Vec::from_iter(links.map(|link| link.wrapping_sub(into))))
    };
    let states = threads(objects).filter(|_| objects.layout.minor >= 14);
    let of = |state: u64| (0..STATE_WORDS).find_map(|words| list_at(state.wrapping_add(8 * words)));
    states.filter_map(of).flatten().take(MAX_TASKS).collect()
}

/// The frame of each coroutine that a task is in, outermost first, and on through any task that it awaits. `None` if it is running.
fn awaited_frames(objects: &Objects, task: u64) -> Option<Vec<u64>> {
    let (mut frames, mut object) = (Vec::new(), task);
    for _ in 0..MAX_FRAMES {
        object = match objects.type_of(object).name.as_str() {
            "coroutine" | "generator" | "async_generator" => {
                let (frame, state) = match objects.layout.minor {
                    10 => (
                        objects.word(object, 16),
                        objects.word(objects.word(object, 16), 108),
                    ),
                    11 => (object + 80, objects.word(object, 75)),
                    _ => (object + 72, objects.word(object, 67)),
                };
                if state as u8 != AWAITING {
                    break;
                }
                frames.push(frame);
                objects.word(values(objects, frame)[1], -8) & !7
            }
            "_asyncio.FutureIter" | "async_generator_asend" | "coroutine_wrapper" => {
                objects.word(object, 16)
            }
            name if name.ends_with("Task") => {
                let mut attributes = objects.attributes(object).into_iter();
                attributes
                    .find(|&it| objects.is(it, "coroutine"))
                    .unwrap_or(0)
            }
            _ => break,
        };
    }
    (!frames.is_empty()).then_some(frames)
}

/// Where a frame's locals begin, and where the stack of values after them ends. The last value is what it awaits.
fn values(objects: &Objects, frame: u64) -> [u64; 2] {
    let after = |start: u64, count: u64| start.wrapping_add(8 * u64::from(count as u32));
    let at = |offset| frame.wrapping_add(offset);
    match objects.layout.minor {
        10 => [
            at(352),
            after(objects.word(frame, 64), objects.word(frame, 80)),
        ],
        11..=13 => [at(72), after(at(72), objects.word(frame, 64))],
        _ => [at(80), objects.word(frame, 64)],
    }
}

fn locals(objects: &Objects, frame: u64) -> Vec<u64> {
    let [start, end] = values(objects, frame);
    let count = (end.wrapping_sub(start) / 8).min(MAX_LOCALS) as i64;
    (0..count)
        .map(|at| objects.word(start, 8 * at) & !7)
        .collect()
}

/// In a `with`, a frame keeps the method by which it will leave. From 3.14 that is a function with its object after it.
fn entered(objects: &Objects, frame: u64) -> Vec<u64> {
    let [start, end] = values(objects, frame);
    let count = (end.wrapping_sub(start) / 8).min(MAX_LOCALS) as i64;
    let value = |below: i64| objects.word(end, -8 * below) & !7;
    let object = |below| match objects.type_of(value(below)).name.as_str() {
        "method" => Some(objects.word(value(below), 24)),
        "function" if objects.layout.minor >= 14 => Some(value(below - 1)),
        _ => None,
    };
    (2..=count).filter_map(object).collect()
}

/// Each frame's address, code and instruction.
fn positions(objects: &Objects, frames: &[u64]) -> Vec<[u64; 3]> {
    let offsets = &objects.layout.interpreter;
    let position = |&frame: &u64| {
        let code = objects.word(frame, offsets.frame_code.into()) & !7;
        [
            frame,
            code,
            objects.word(frame, offsets.frame_instruction.into()),
        ]
    };
    frames.iter().map(position).collect()
}

/// The sockets of the transports that are fewest attributes away. No list or dictionary is searched, so a server's other connections are not met.
fn nearest_descriptors(objects: &Objects, mut level: Vec<u64>) -> Option<Vec<u64>> {
    let descriptor = |object: u64| match objects.type_of(object).name.as_str() {
        "socket" => Some(objects.word(object, 16)),
        "uvloop.loop.PseudoSocket" => Some(objects.word(object, 36)),
        _ => None,
    };
    let mut seen = HashSet::default();
    for _ in 0..MAX_HOPS {
        let (mut found, mut next) = (Vec::new(), Vec::new());
        for object in level {
            let kind = objects.type_of(object);
            let is_transport = kind.name.ends_with("Transport");
            let leads_on = is_transport || kind.is_class() || kind.name == "cell";
            if leads_on
                && !kind.name.ends_with("Loop")
                && seen.len() < MAX_VISITS
                && seen.insert(object)
            {
                let attributes = objects.attributes(object);
                let sockets = attributes.iter().filter(|_| is_transport);
                found.extend(
                    sockets
                        .filter_map(|&it| descriptor(it))
                        .map(|it| u64::from(it as u32)),
                );
                next.extend(attributes);
            }
        }
        if !found.is_empty() {
            return Some(found);
        }
        level = next;
    }
    None
}
