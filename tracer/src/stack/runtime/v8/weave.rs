//! Puts the JavaScript frames that were found at a sample in their places among the native ones.

use tracer_common::v8::{self, MAX_FRAMES, found};

use super::cache::Cache;
use super::jobs::Reader;
use crate::stack::runtime::Sampled;
use crate::stack::walk::Call;
use crate::stack::{Location, Walk};
use crate::worker::Fault;

/// What one call of the native walk turns out to be, innermost first.
#[derive(Default)]
struct Meaning {
    /// Whether it stays, as a builtin that JavaScript has called does.
    is_native: bool,
    frames: Vec<v8::Frame>,
}

pub fn is_generated(call: &Call) -> bool {
    matches!(call.frame, Location::Jit { .. })
}

/// `frames` are all that were found, of which some are stale or only guesses.
pub fn weave(
    cache: &mut Cache,
    reader: &Reader,
    sampled: Sampled,
    frames: &[v8::Frame],
    walk: &mut Walk,
) {
    let Some((innermost, callers)) = walk.calls.split_first() else {
        return;
    };
    let (leaf, linked) = (Leaf::of(innermost, sampled, frames), link(callers, frames));
    let read = read(cache, reader, &leaf, callers, &linked);
    let unread = match read {
        Ok(()) => "[JavaScript that was gone]",
        Err(_) => "[JavaScript whose memory didn't answer]",
    };
    walk.has_stalled |= read.is_err();

    let of_caller = |frame: Option<v8::Frame>| Meaning {
        is_native: frame.is_none(),
        frames: Vec::from_iter(frame),
    };
    let mut meanings = vec![leaf.meaning(cache)];
    meanings.extend(linked.into_iter().map(of_caller));
    if frames.len() == MAX_FRAMES {
        // The hooks ran out of room.
        let known = meanings.iter().rposition(|it| !it.frames.is_empty());
        meanings.truncate(known.unwrap_or(0) + 1);
        walk.is_truncated = true;
    }
    for (call, meaning) in std::mem::take(&mut walk.calls).into_iter().zip(meanings) {
        let sp = call.sp;
        walk.calls.extend(meaning.is_native.then_some(call));
        let names = meaning.frames.iter().flat_map(|frame| cache.name(frame));
        walk.calls.extend(names.map(|name| Call {
            sp,
            ..Call::of(Location::Named(name.unwrap_or_else(|| unread.into())))
        }));
    }
}

/// Reads the code and the functions that are not yet known.
fn read(
    cache: &mut Cache,
    reader: &Reader,
    leaf: &Leaf,
    callers: &[Call],
    linked: &[Option<v8::Frame>],
) -> Result<(), Fault> {
    let compiled = (callers.iter().zip(linked)).filter(|(call, _)| is_generated(call));
    let mut compiled = Vec::from_iter(compiled.filter_map(|(_, frame)| *frame));
    compiled.retain(|frame| frame.instruction != 0);
    if leaf.running(cache).is_none() {
        compiled.extend(leaf.may_be_running.iter().chain(&leaf.as_caller));
    }
    cache.read_code(reader, compiled)?;
    let innermost = leaf.meaning(cache).frames;
    let frames = innermost.iter().chain(linked.iter().flatten());
    cache.read_functions(reader, frames.map(|frame| frame.function).collect())
}

/// The frame of each of these calls, if it is JavaScript's.
fn link(calls: &[Call], frames: &[v8::Frame]) -> Vec<Option<v8::Frame>> {
    let links = frames.iter().filter(|it| it.found == found::BY_LINK);
    let mut in_order = links.peekable();
    let frame_of = |call: &Call| {
        let is_at_call = |frame: &&v8::Frame| frame.instruction == call.address.wrapping_sub(1);
        if call.sp.is_none() {
            // A call chain has no frame pointers, and the hooks then follow that chain alone.
            return in_order.next_if(is_at_call).copied();
        }
        let fp = call.fp?;
        let mut at_fp = frames.iter().filter(|frame| frame.fp == fp);
        // A library's function may save the frame pointer away from its return address. Then the hooks saw no instruction.
        let without_instruction = |frame: &v8::Frame| v8::Frame {
            instruction: 0,
            ..*frame
        };
        (at_fp.clone().find(is_at_call).copied()).or_else(|| at_fp.next().map(without_instruction))
    };
    calls.iter().map(frame_of).collect()
}

/// The innermost call. It may have no frame, and then the frame pointer is still its caller's.
struct Leaf {
    /// The one whose code has the instruction is running.
    may_be_running: Vec<v8::Frame>,
    /// The frame that the frame pointer points to.
    frame: Option<v8::Frame>,
    /// That frame again, with each word that may be the return address.
    as_caller: Vec<v8::Frame>,
}

impl Leaf {
    fn of(call: &Call, Sampled { owner, maps, .. }: Sampled, frames: &[v8::Frame]) -> Self {
        // A function with an unwinding table is no JavaScript, and the walk has found its caller.
        let is_by_pointer = call.fp.is_some() || call.sp.is_none();
        let found = |how: u16| (frames.iter().copied()).filter(move |it| it.found == how);
        let frame = found(found::INNERMOST).find(|_| is_by_pointer);
        let candidates = frame.into_iter().chain(found(found::WITHOUT_FRAME));
        let may_be_caller = |guess: &v8::Frame| {
            let mapping = maps.find(owner.pid, guess.instruction);
            is_by_pointer && mapping.is_some_and(|it| it.file.is_anonymous())
        };
        Self {
            may_be_running: candidates.filter(|_| is_generated(call)).collect(),
            frame,
            as_caller: found(found::AS_CALLER).filter(may_be_caller).collect(),
        }
    }

    fn running(&self, cache: &Cache) -> Option<v8::Frame> {
        (self.may_be_running.iter().copied()).find(|frame| cache.has_code(frame))
    }

    fn meaning(&self, cache: &Cache) -> Meaning {
        let running = self.running(cache);
        let caller = self
            .frame
            .filter(|&frame| Some(frame) != running)
            .map(|frame| {
                let mut guesses = self.as_caller.iter().copied();
                guesses.find(|it| cache.has_code(it)).unwrap_or(frame)
            });
        Meaning {
            is_native: running.is_none(),
            frames: running.into_iter().chain(caller).collect(),
        }
    }
}
