//! Turns the hooks' samples into stacks.

use std::collections::VecDeque;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use tracer_common::python::{self, Interpreter};
use tracer_common::stacks::{MAX_FRAMES, PAGE_BYTES, Sample, capture, kind};

use super::mappings::Mappings;
use crate::host::process::Memory;
use crate::source::live::Live;
use crate::stack::python::{MAX_INTERPRETERS, Pythons};
use crate::stack::{Frame, Locator, Origin, Owner, Registers, StackCopy, Walk, Walker};

pub struct Frames {
    captured: u32,
    /// Whether stacks are to tell waits apart, and not instructions.
    is_blurred: bool,
    pub mappings: Mappings,
    pub walker: Walker,
    pub pythons: Pythons,
    /// The last processes in which an interpreter was found.
    pub new_pythons: VecDeque<u32>,
    /// The interpreters that the hooks know.
    interpreters: HashMap<MapData, u64, [u8; size_of::<Interpreter>()]>,
    /// The Python frames that wait for their sample, by thread.
    python_stacks: foldhash::HashMap<u64, Box<python::Stack>>,
}

impl Frames {
    pub fn new(live: &mut Live, captured: u32) -> Result<Self> {
        Ok(Self {
            captured,
            is_blurred: live.config.log_records != 0,
            mappings: Mappings::follow(captured != 0)?,
            walker: Walker::new(Origin::Live, Locator::default()),
            pythons: Pythons::default(),
            new_pythons: VecDeque::new(),
            interpreters: live.program.take("PYTHONS")?,
            python_stacks: Default::default(),
        })
    }

    /// No earlier stack can be named after this.
    pub fn close_files(&mut self) {
        self.walker = Walker::new(Origin::Live, Locator::default());
        for image in self.interpreters.keys().flatten().collect::<Vec<_>>() {
            let _ = self.interpreters.remove(&image);
        }
        self.pythons = Pythons::default();
    }

    pub fn hold(&mut self, stack: Box<python::Stack>) {
        // A stack whose sample was lost is never taken.
        const MAX_HELD: usize = 1024;
        if self.python_stacks.len() == MAX_HELD {
            self.python_stacks.clear();
        }
        self.python_stacks.insert(stack.tid, stack);
    }

    /// Innermost first. `copy` is what follows the sample in its record.
    /// `has_not_run` says whether the thread is still where the sample found it.
    /// There are none if they had to be read from the stack of a thread that has moved on.
    pub fn of(
        &mut self,
        sample: &Sample,
        copy: &[u8],
        has_not_run: impl Fn() -> bool,
    ) -> Option<Vec<Frame>> {
        let kernel = sample
            .kernel
            .iter()
            .take(sample.kernel_depth as usize)
            .zip(0..);
        let kernel = kernel.map(|(&address, depth)| Frame::Kernel {
            address,
            place: None,
            is_return: depth > 0 || sample.kind != kind::RUNNING,
        });
        let wants_user = self.captured & (capture::USER_MEMORY | capture::USER_FRAME_POINTERS) != 0;
        if !wants_user || sample.pid == 0 || sample.registers.ip == 0 {
            return Some(kernel.collect());
        }
        let owner = Owner {
            pid: sample.pid,
            tid: sample.tid,
            start_ns: sample.process_start_ns,
        };
        self.mappings.advance(sample.time_ns);
        self.mappings.complete(owner);
        let mut walk = self.native(sample, owner, copy);
        self.add_python(sample, owner, &mut walk, &has_not_run);
        if self.is_blurred {
            walk.blur();
        }
        let is_sound = sample.kind != kind::FOUND || has_not_run();
        is_sound.then(|| kernel.chain(walk.into_frames()).collect())
    }

    fn native(&mut self, sample: &Sample, owner: Owner, copy: &[u8]) -> Walk {
        let (maps, registers) = (
            &self.mappings.maps,
            Registers::of_pt_regs(&sample.registers.saved),
        );
        let chain = &sample.user[..MAX_FRAMES.min(sample.user_depth as usize)];
        if sample.kind == kind::FOUND {
            let memory = Memory::of(sample.tid).ok();
            self.walker.unwind(
                maps,
                owner,
                registers,
                &|address| memory.as_ref()?.word(address),
                chain,
            )
        } else if self.captured & capture::USER_MEMORY != 0 {
            let sp = sample.registers.sp;
            let copy = StackCopy {
                start: sp - sp % PAGE_BYTES as u64,
                bytes: copy,
            };
            self.walker
                .unwind(maps, owner, registers, &|address| copy.word(address), chain)
        } else {
            let mut walk = self.walker.follow(maps, owner, chain.iter().copied());
            walk.is_truncated = chain.len() == MAX_FRAMES;
            walk
        }
    }

    fn add_python(
        &mut self,
        sample: &Sample,
        owner: Owner,
        walk: &mut Walk,
        has_not_run: impl Fn() -> bool,
    ) {
        let image = sample.image;
        if let Some(news) = self.pythons.notice(image, owner, walk) {
            // Neither can fail: the map has room for all that are known.
            for image in news.forgotten_image.into_iter().chain([image]) {
                let _ = self.interpreters.remove(&image);
            }
            if let Some(interpreter) = news.interpreter {
                self.new_pythons.truncate(MAX_INTERPRETERS as usize);
                self.new_pythons.push_front(owner.pid);
                let _ =
                    self.interpreters
                        .insert(image, bytemuck::cast::<_, [u8; _]>(interpreter), 0);
            }
        }
        let sampled = self.python_stacks.remove(&sample.tid.into());
        let stack = sampled
            .filter(|stack| stack.time_ns == sample.time_ns)
            .or_else(|| {
                has_not_run().then_some(())?;
                let stack = self
                    .pythons
                    .read_stack(image, sample.tid, sample.thread_pointer);
                stack.filter(|_| has_not_run())
            });
        if let Some(stack) = stack {
            self.pythons.weave(image, owner, &stack, walk);
        }
    }
}
