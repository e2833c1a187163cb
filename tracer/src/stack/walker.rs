//! Turns a call chain, or registers and a stack, into frames. Stack memory goes no further than this.

use std::rc::Rc;

use foldhash::HashMap;
use rustix::time::ClockId;

use super::jit::JitMap;
use super::module::Module;
use super::modules::Modules;
use super::rule::{Rule, Step, Word};
use super::runtime::Runtime;
use super::{Frame, Locator, Origin, Owner, Registers};
use crate::host::clock::read_ns;
use crate::model::Layer;
use crate::perf::maps::{FileKind, Maps};

const MAX_DEPTH: usize = 2048;
const MAX_CACHED_RULES: usize = 1 << 16;
const MAX_JIT_MAPS: usize = 2048;

/// Bytes of a stack, from `start` up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        let rest = self
            .bytes
            .get(address.checked_sub(self.start)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }
}

/// A frame, with what only its own process knows of it.
pub(super) struct Call {
    pub frame: Frame,
    pub address: u64,
    /// Its file, and its address there.
    pub code: Option<(Rc<Module>, u64)>,
    /// Unknown in a call chain.
    pub sp: Option<u64>,
}

impl Call {
    pub fn of(frame: Frame) -> Self {
        Self {
            frame,
            address: 0,
            code: None,
            sp: None,
        }
    }
}

/// One stack, innermost first.
#[derive(Default)]
pub struct Walk {
    pub(super) calls: Vec<Call>,
    pub is_truncated: bool,
}

impl Walk {
    /// Moves frames to their functions' starts where the instruction tells nothing: in the C library, and below
    /// Python's lines. A compiler may make several calls of one, and then one wait would have several stacks.
    pub fn blur(&mut self) {
        let has_python = (self.calls.iter()).any(|call| matches!(call.frame, Frame::Python { .. }));
        let is_plumbing = |call: &&mut Call| has_python || call.frame.layer() == Layer::System;
        for call in self.calls.iter_mut().filter(is_plumbing) {
            if let (Frame::File { place, is_return }, Some((module, address))) =
                (&mut call.frame, &call.code)
                && let Some(start) =
                    module.function_start(address.wrapping_sub((*is_return).into()))
            {
                (place.1, *is_return) = (place.1.wrapping_sub(address.wrapping_sub(start)), false);
            }
        }
    }

    pub fn into_frames(self) -> impl Iterator<Item = Frame> {
        let end = self
            .is_truncated
            .then(|| Frame::Named("[truncated]".into()));
        self.calls.into_iter().map(|call| call.frame).chain(end)
    }
}

pub struct Walker {
    pub(super) modules: Modules,
    pub(super) jit_maps: Vec<JitMap>,
    jit_map_places: HashMap<(u32, u64), u32>,
    rules: HashMap<(*const Module, u64, bool), Rule>,
}

impl Walker {
    pub fn new(origin: Origin, locator: Locator) -> Self {
        Self {
            modules: Modules::new(origin, locator),
            jit_maps: Vec::new(),
            jit_map_places: HashMap::default(),
            rules: HashMap::default(),
        }
    }

    pub fn open_files(&self) -> usize {
        self.modules.count() + self.jit_maps.len()
    }

    /// A recording has this kernel's addresses, so that this machine may name more of it.
    /// Without KASLR an earlier boot has them too, and only the file's age tells.
    pub fn know_boot(&mut self) {
        if let Origin::Recorded {
            is_from_this_boot,
            written,
            ..
        } = &mut self.modules.origin
        {
            let age = written.and_then(|written| written.elapsed().ok());
            *is_from_this_boot =
                age.is_none_or(|age| age.as_nanos() <= read_ns(ClockId::Boottime).into());
        }
    }

    /// A recording has reached this time.
    pub fn know_time(&mut self, time_ns: u64) {
        if let Origin::Recorded { now_ns, .. } = &mut self.modules.origin {
            *now_ns = time_ns;
        }
    }

    /// From an instruction pointer and the return addresses above it, which may be the kernel's.
    pub fn follow(&mut self, maps: &Maps, owner: Owner, chain: impl Iterator<Item = u64>) -> Walk {
        let calls = chain
            .zip(0..)
            .map(|(address, depth)| self.call(maps, owner, address, depth > 0));
        Walk {
            calls: calls.collect(),
            is_truncated: false,
        }
    }

    /// `chain` is the same stack by frame pointers, which alone lead from one of Go's stacks to another.
    pub fn unwind(
        &mut self,
        maps: &Maps,
        owner: Owner,
        mut registers: Registers,
        word: Word,
        chain: &[u64],
    ) -> Walk {
        let mut walk = Walk {
            calls: Vec::new(),
            is_truncated: true,
        };
        let (mut is_return, mut came_by_pointer) = (false, false);
        while let Some(address) = registers.ip()
            && walk.calls.len() < MAX_DEPTH
            // What is no code is just a word of the stack, which must not be shown.
            && (walk.calls.is_empty() || is_user_code(maps, owner, address, is_return))
        {
            let mut call = Call {
                sp: registers.sp(),
                ..self.call(maps, owner, address, is_return)
            };
            let rule = self.rule(&call, is_return);
            let (is_signal, is_by_pointer) = (*rule == Rule::Signal, *rule == Rule::FramePointer);
            let step = match is_by_pointer
                && came_by_pointer
                && registers.get(registers.arch.fp()) == Some(0)
            {
                true => Some(Step::Outermost),
                false => rule.apply(&registers, is_return, word),
            };
            // Unlike a JIT's, a file's function may keep no frame pointer, and then it was an outer one's.
            let is_in_doubt = |call: &Call| {
                call.code
                    .as_ref()
                    .is_some_and(|code| code.0.runtime != Some(Runtime::Node))
            };
            if came_by_pointer && !is_by_pointer && walk.calls.last().is_some_and(is_in_doubt) {
                walk.calls.push(Call {
                    sp: call.sp,
                    ..Call::of(Frame::Named("[frames may be missing]".into()))
                });
            }
            if is_signal {
                call.frame = Frame::Named("[signal]".into());
            }
            walk.calls.push(call);
            match step {
                Some(Step::Caller(caller)) => {
                    (registers, is_return, came_by_pointer) = (caller, !is_signal, is_by_pointer)
                }
                Some(Step::Outermost) => {
                    return Walk {
                        is_truncated: false,
                        ..walk
                    };
                }
                None => break,
            }
        }
        self.go_on_in_go(maps, owner, &mut walk, chain);
        walk
    }

    fn go_on_in_go(&mut self, maps: &Maps, owner: Owner, walk: &mut Walk, chain: &[u64]) {
        let Some(Call {
            code: Some((module, _)),
            address,
            ..
        }) = walk.calls.last()
        else {
            return;
        };
        let repeats = walk
            .calls
            .iter()
            .filter(|call| call.address == *address)
            .count();
        let mut places = (1..).zip(chain).filter(|(_, link)| *link == address);
        let Some((next, _)) = places.nth(repeats - 1).filter(|_| module.go.is_some()) else {
            return;
        };
        for &address in chain[next..]
            .iter()
            .take_while(|&&address| is_user_code(maps, owner, address, true))
        {
            let call = self.call(maps, owner, address, true);
            walk.is_truncated = *self.rule(&call, true) != Rule::Outermost;
            walk.calls.push(call);
            if !walk.is_truncated {
                break;
            }
        }
    }

    fn rule(&mut self, call: &Call, is_return: bool) -> &Rule {
        let Some((module, address)) = &call.code else {
            return &Rule::FramePointer;
        };
        if self.rules.len() == MAX_CACHED_RULES {
            self.rules.clear();
        }
        let cached = self.rules.entry((Rc::as_ptr(module), *address, is_return));
        cached.or_insert_with(|| module.rule(*address, is_return))
    }

    fn call(&mut self, maps: &Maps, owner: Owner, address: u64, is_return: bool) -> Call {
        let mapping = maps.find(owner.pid, address.wrapping_sub(is_return.into()));
        let place = mapping.map(|mapping| (mapping.file.clone(), mapping.offset_of(address)));
        let is_kernel = mapping.map_or(address >> 63 != 0, |mapping| {
            mapping.file.kind != FileKind::User
        });
        let mut code = None;
        let frame = match (mapping, place) {
            (_, place) if is_kernel => Frame::Kernel {
                address,
                place,
                is_return,
            },
            (Some(mapping), Some(place)) => {
                let module = (!mapping.file.is_anonymous())
                    .then(|| self.modules.open(mapping, owner))
                    .flatten();
                code = module.and_then(|module| {
                    let inside = module
                        .segments
                        .address_of(place.1.wrapping_sub(is_return.into()))?;
                    Some((module, inside.wrapping_add(is_return.into())))
                });
                // A memfd holds either a program or a JIT's code.
                match code.is_none() && (mapping.file.is_anonymous() || mapping.file.is_in_memory())
                {
                    true => Frame::Jit {
                        map: self.jit_map(maps, owner),
                        address,
                        is_return,
                    },
                    false => Frame::File { place, is_return },
                }
            }
            _ if self.modules.origin == Origin::Live => Frame::Named("[unknown]".into()),
            _ => Frame::Jit {
                map: None,
                address,
                is_return,
            },
        };
        Call {
            frame,
            address,
            code,
            sp: None,
        }
    }

    fn jit_map(&mut self, maps: &Maps, owner: Owner) -> Option<u32> {
        let process = (owner.pid, owner.start_ns);
        if !self.jit_map_places.contains_key(&process) && self.jit_maps.len() < MAX_JIT_MAPS {
            let mut files = maps
                .of(owner.pid)
                .filter(|mapping| !mapping.file.is_anonymous());
            let runtime = files.find_map(|mapping| self.modules.open(mapping, owner)?.runtime);
            self.jit_map_places
                .insert(process, self.jit_maps.len() as u32);
            self.jit_maps
                .push(JitMap::of(owner, self.modules.origin, runtime));
        }
        self.jit_map_places.get(&process).copied()
    }
}

fn is_user_code(maps: &Maps, owner: Owner, address: u64, is_return: bool) -> bool {
    let mapping = maps.find(owner.pid, address.wrapping_sub(is_return.into()));
    mapping.is_some_and(|mapping| mapping.file.kind == FileKind::User)
}
