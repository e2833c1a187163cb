//! The stacks that one thread has been seen to sleep at, which stand in for those of sleeps that were not sampled.

use foldhash::HashMap;

use super::activity::Sleep;
use crate::model::StackId;
use crate::model::event::{Caller, Object, Shape};

/// Sites past this many have stacks only for the sleeps that were sampled.
const MAX_SITES: usize = 1024;
/// The first length ends at `BRIEF_NS`, and each next one is four times longer.
const LENGTHS: usize = 8;
const BRIEF_NS: u64 = 64_000;
const NO_STACK: StackId = StackId(0);

#[derive(Default)]
pub struct Sites(HashMap<u32, Site>);

pub struct Site {
    pub first: StackId,
    pub shape: Shape,
    /// Whether it has had other stacks too, as it does in an interpreter or below a shared function.
    is_mixed: bool,
    /// A sleep this long is sampled if there is time. If there was none, another's stack says little of it.
    sampled_ns: u64,
    /// A stack that lacks the interpreted frames which later ones have.
    partial: StackId,
    /// The last sampled stack for each role of a socket, and each length.
    last: [[StackId; LENGTHS]; 3],
}

impl Site {
    fn new(first: StackId, shape: Shape, partial: StackId) -> Self {
        Self {
            first,
            shape,
            is_mixed: false,
            sampled_ns: u64::MAX,
            partial,
            last: Default::default(),
        }
    }
}

impl Sites {
    pub fn get(&self, site: u32) -> Option<&Site> {
        self.0.get(&site)
    }

    /// `slow_ns` is the threshold of `--slow`. There, one sample is too few to tell that a site in an interpreter has no other stacks.
    pub fn add(&mut self, site: u32, stack: StackId, shape: Shape, slow_ns: Option<u64>) {
        let has_room = self.0.len() < MAX_SITES;
        let is_interpreted = |shape: Shape| {
            matches!(
                shape.caller,
                Caller::InterpretedLibrary | Caller::InterpretedProgram
            )
        };
        match self.0.get_mut(&site) {
            Some(known) if is_interpreted(shape) == is_interpreted(known.shape) => {
                known.is_mixed |= known.first != stack
            }
            Some(known) if is_interpreted(shape) => *known = Site::new(stack, shape, known.first),
            Some(known) => known.partial = stack,
            None if has_room => _ = self.0.insert(site, Site::new(stack, shape, NO_STACK)),
            None => {}
        }
        if let Some((known, slow_ns)) = self.0.get_mut(&site).zip(slow_ns) {
            known.is_mixed |= is_interpreted(shape);
            known.sampled_ns = slow_ns / 2;
        }
    }

    #[inline]
    pub fn is_whole(&self, site: u32, stack: StackId) -> bool {
        stack != NO_STACK && self.get(site).is_none_or(|site| site.partial != stack)
    }

    /// Gives a sleep that has ended its stack: its own sample, or else that of a sleep like it.
    ///
    /// A rare long sleep must not take the stack of the brief ones at its site, nor a client's that of a server's.
    #[inline]
    pub fn settle(&mut self, sleep: &mut Sleep, ns: u64) {
        let (Some(site), sampled) = (self.0.get_mut(&sleep.site), sleep.stack) else {
            return;
        };
        let (last, length) = (&mut site.last[role(sleep.object)], length(ns));
        if sampled != NO_STACK && sampled != site.partial {
            last[length] = sampled;
            return;
        }
        let near = [0, 1, -1].map(|step| last.get(length.wrapping_add_signed(step)));
        let near = near
            .into_iter()
            .flatten()
            .copied()
            .find(|&stack| stack != NO_STACK);
        sleep.is_stack_a_guess = site.is_mixed && near.is_some() && ns >= site.sampled_ns;
        sleep.stack = match site.is_mixed {
            true => near.unwrap_or(sampled),
            false => site.first,
        };
    }
}

fn role(object: Object) -> usize {
    match object {
        Object::SERVER => 1,
        _ if object.is_served() => 2,
        _ => 0,
    }
}

fn length(ns: u64) -> usize {
    let length = (ns / BRIEF_NS).checked_ilog(4).map_or(0, |log| log + 1);
    (length as usize).min(LENGTHS - 1)
}
