//! CPython's frames: finds each process's interpreter, and puts its frames among the native ones.

mod code;
mod layout;
mod lines;

use std::collections::VecDeque;
use std::rc::Rc;

use bytemuck::Zeroable;
use foldhash::HashMap;
use tracer_common::python::{Interpreter, MAX_FRAMES, Stack};

use self::code::{Code, Words};
use self::layout::Layout;
use super::module::Module;
use super::runtime::Runtime;
use super::walker::Call;
use super::{Frame, Owner, Walk};
use crate::host::process::Memory;

/// How many interpreters are known at once. The oldest is forgotten, until its next sample.
pub const MAX_INTERPRETERS: u32 = 1024;
const MAX_THREADS: usize = 1 << 16;
const MAX_CODE_BYTES: usize = 16 << 20;
/// From 3.12, an owner from this one up marks the frame that each call from C puts on the C stack.
const OWNED_BY_C: u32 = 3;

/// An *image* is a process with those that it forks, which all have the interpreter at one address.
#[derive(Default)]
pub struct Pythons {
    by_image: HashMap<u64, Python>,
    oldest_first: VecDeque<u64>,
    /// By image, address and fingerprint.
    codes: HashMap<(u64, u64, u32), Code>,
    code_bytes: usize,
    /// What to say of the first Python that is not known.
    pub unsupported: Option<String>,
}

struct Python {
    module: Rc<Module>,
    /// What to add to an address in the file.
    bias: u64,
    layout: Option<Layout>,
    /// It can stand in for a fork that has exited.
    first_pid: u32,
}

/// What the hooks must be told.
pub struct News {
    pub interpreter: Option<Interpreter>,
    pub forgotten_image: Option<u64>,
}

impl Pythons {
    /// Looks in a native stack for an interpreter that is new.
    pub fn notice(&mut self, image: u64, owner: Owner, walk: &Walk) -> Option<News> {
        let (module, bias, symbols) = walk.calls.iter().find_map(|call| {
            let (module, address) = call.code.as_ref()?;
            let Runtime::Python(symbols) = module.runtime? else {
                return None;
            };
            Some((module, call.address.wrapping_sub(*address), symbols))
        })?;
        let known = self.by_image.get(&image);
        if known.is_some_and(|known| Rc::ptr_eq(&known.module, module) && known.bias == bias) {
            return None;
        }
        let layout = Layout::of(module, symbols).map(|mut layout| {
            let state = symbols.state.unwrap_or(0).wrapping_add(bias);
            layout.interpreter.main = layout.interpreter.main.wrapping_add(state);
            layout
        });
        if let Err(name) = &layout {
            let pid = owner.pid;
            self.unsupported.get_or_insert(format!(
                "process {pid} is {name}, so it has only native frames: tracer knows those of CPython 3.10 to 3.14"
            ));
        }
        let layout = layout.ok();
        let python = Python {
            module: module.clone(),
            bias,
            layout,
            first_pid: owner.pid,
        };
        if self.by_image.insert(image, python).is_none() {
            self.oldest_first.push_back(image);
        }
        let is_full = self.oldest_first.len() > MAX_INTERPRETERS as usize;
        let forgotten_image = self.oldest_first.pop_front_if(|_| is_full);
        forgotten_image.and_then(|image| self.by_image.remove(&image));
        Some(News {
            interpreter: layout.map(|layout| layout.interpreter),
            forgotten_image,
        })
    }

    /// Walks from outside a thread that is off its CPU.
    pub fn read_stack(&self, image: u64, tid: u32, thread_pointer: u64) -> Option<Box<Stack>> {
        let interpreter = self.by_image.get(&image)?.layout?.interpreter;
        let (memory, mut state) = (Memory::of(tid).ok()?, 0);
        let is_found =
            interpreter.find_thread(&Words(&memory), thread_pointer, &mut state, MAX_THREADS);
        is_found.then(|| {
            let mut stack = Box::new(Stack::zeroed());
            interpreter.walk(&Words(&memory), state, &mut stack);
            stack
        })
    }

    /// Puts each run of Python frames inside the native frame that evaluates it.
    pub fn weave(&mut self, image: u64, owner: Owner, stack: &Stack, walk: &mut Walk) {
        let Some(Python {
            module,
            layout: Some(layout),
            first_pid,
            ..
        }) = self.by_image.get(&image)
        else {
            return;
        };
        let (module, layout, tids) = (module.clone(), *layout, [owner.tid, *first_pid]);
        let mut c_frames = stack.c_frames.iter().take(stack.c_depth as usize);
        let mut native: VecDeque<_> = std::mem::take(&mut walk.calls).into();
        let mut run = Vec::new();
        for frame in stack.frames.iter().take(stack.depth as usize) {
            let is_entry_frame = layout.minor >= 12 && frame.marker >= OWNED_BY_C;
            if !is_entry_frame {
                run.extend(self.name(image, tids, &layout, frame).map(Call::of));
            }
            // An address among the locals of the call that evaluates the run, if the run ends here.
            let local = match layout.minor {
                10 => c_frames.next(),
                11 if frame.marker != 0 => c_frames.next(),
                _ => is_entry_frame.then_some(&frame.address),
            };
            if let Some(local) = local.filter(|_| native.iter().all(|call| call.sp.is_some())) {
                let holds =
                    |at: &usize| (native[*at].sp..native[at + 1].sp).contains(&Some(*local));
                let inner = (0..native.len().saturating_sub(1)).find(holds);
                walk.calls
                    .extend(native.drain(..inner.unwrap_or(native.len())));
                walk.calls.append(&mut run);
            }
        }
        let is_cut = stack.depth as usize == MAX_FRAMES;
        if is_cut || !run.is_empty() {
            // With no address to go by, the rest follows the innermost of the interpreter's own frames.
            let is_own = |call: &Call| {
                call.code
                    .as_ref()
                    .is_some_and(|code| Rc::ptr_eq(&code.0, &module))
            };
            native.truncate(
                native
                    .iter()
                    .position(is_own)
                    .map_or(native.len(), |own| own + 1),
            );
            walk.is_truncated = is_cut;
        }
        walk.calls.extend(native.into_iter().chain(run));
    }

    fn name(
        &mut self,
        image: u64,
        tids: [u32; 2],
        layout: &Layout,
        frame: &tracer_common::python::Frame,
    ) -> Option<Frame> {
        let key = (image, frame.code, frame.fingerprint);
        if !self.codes.contains_key(&key) {
            let Some(code) = tids.iter().find_map(|&tid| Code::read(tid, layout, frame)) else {
                return Some(Frame::Named("[Python code that was gone]".into()));
            };
            if self.code_bytes > MAX_CODE_BYTES {
                (self.codes, self.code_bytes) = Default::default();
            }
            self.code_bytes += code.size();
            self.codes.insert(key, code);
        }
        self.codes[&key].frame(layout, frame)
    }
}
