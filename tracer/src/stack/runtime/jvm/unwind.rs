//! Walks one run of frames in the code cache, out to the native code that called it.
//!
//! The innermost frames may have several possible callers. A wrong one soon leads to a word that no call would have pushed, and then the next is tried.

use std::rc::Rc;

use tracer_common::stacks::{PAGE_BYTES, STACK_PAGES};

use super::blob::Blob;
use super::step::{Activation, Stack};
use crate::stack::Registers;

/// How many frames are tried in all, wrong ones included.
const MAX_STEPS: usize = 2048;
/// Once a possible caller has led this many frames further, no other is tried. It could only skip frames.
const CONFIRMING_FRAMES: usize = 4;

pub struct Run {
    /// Innermost first.
    pub activations: Vec<Activation>,
    /// Those of the native code that called the outermost. If no path leads there, the activations are those of the likeliest.
    pub caller: Option<Registers>,
}

pub fn run(
    stack: &Stack,
    is_return: bool,
    blob_at: &mut dyn FnMut(u64) -> Option<Rc<Blob>>,
) -> Run {
    // Each possible caller, with the number of frames inside it. The next to try is the last.
    let mut untried = Vec::from_iter(stack.innermost(is_return).map(|frame| (0, frame)));
    let (mut path, mut likeliest) = (Vec::new(), None);
    for _ in 0..MAX_STEPS {
        let Some((depth, frame)) = untried.pop() else {
            break;
        };
        path.truncate(depth);
        let is_in_cache = stack.layout.heap_of(frame.pc).is_some();
        let blob = is_in_cache.then(|| blob_at(frame.pc)).flatten();
        if let caller @ Some(_) = stack.exit(frame, blob.as_deref()) {
            return Run {
                activations: path,
                caller,
            };
        }
        // The code is gone, and may have been the true caller. Any other would be a stale one.
        if is_in_cache && blob.is_none() {
            break;
        }
        let (activation, callers) = blob.and_then(|blob| stack.step(frame, blob)).unzip();
        let callers = callers.unwrap_or_default();
        path.extend(activation);
        if callers.is_empty() {
            likeliest.get_or_insert_with(|| path.clone());
        }
        untried.retain(|(depth, _)| depth + CONFIRMING_FRAMES >= path.len());
        untried.extend(callers.into_iter().rev().map(|it| (depth + 1, it)));
    }
    Run {
        activations: likeliest.unwrap_or(path),
        caller: None,
    }
}

/// Every address in the code cache that a walk may come to, and some stale ones. A libc puts a thread's TLS just above its stack.
pub fn code_on(stack: &Stack, thread_pointer: u64) -> impl Iterator<Item = u64> {
    let slots = (stack.registers.sp().unwrap_or(0)..=u64::MAX).step_by(8);
    let slots = slots.take(STACK_PAGES * PAGE_BYTES / 8);
    let words = slots
        .take_while(move |&slot| slot != thread_pointer)
        .map_while(stack.word);
    let words = words.take_while(|&word| word != stack.layout.call_stub_return);
    words.filter(|&word| stack.layout.heap_of(word).is_some())
}
