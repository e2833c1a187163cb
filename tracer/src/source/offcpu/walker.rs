//! Turns samples into stacks of frames. Stack memory goes no further than this.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use tracer_common::stacks::{MAX_FRAMES, PAGE_BYTES, STACK_PAGES, Sample, capture, kind};

use super::mappings::Mappings;
use crate::stack::{Frame, Namer, StackMemory, Unwinder};

const MAX_DEPTH: usize = 2048;
/// A thread that is already asleep can be read at leisure, so it may have a deeper stack.
const FOUND_STACK_BYTES: usize = 1 << 20;

pub struct Walker {
    captured: u32,
    pub mappings: Mappings,
    pub namer: Namer,
}

impl Walker {
    pub fn new(captured: u32) -> Result<Self> {
        Ok(Self {
            captured,
            mappings: Mappings::follow()?,
            namer: Namer::live(),
        })
    }

    /// `copy` is what follows the sample in its record.
    pub fn frames(&mut self, sample: &Sample, copy: &[u8]) -> Vec<Frame> {
        let kernel = sample.kernel.iter().take(sample.kernel_depth as usize);
        let mut frames: Vec<_> = kernel
            .map(|&address| Frame::Kernel {
                address,
                place: None,
            })
            .collect();
        let wants_user = self.captured & (capture::USER_MEMORY | capture::USER_FRAME_POINTERS) != 0;
        if !wants_user || sample.pid == 0 || sample.registers.ip == 0 {
            return frames;
        }
        self.mappings.advance(sample.time_ns);
        self.mappings.complete(sample.pid);
        let sp = sample.registers.sp;
        let (addresses, is_whole) = if sample.kind == kind::FOUND {
            // A read stops short at the top of the stack.
            let mut bytes = vec![0; FOUND_STACK_BYTES];
            let memory = File::open(format!("/proc/{}/mem", sample.tid));
            let length = memory
                .and_then(|memory| memory.read_at(&mut bytes, sp))
                .unwrap_or(0);
            self.unwind(
                sample,
                &StackMemory {
                    start: sp,
                    bytes: &bytes[..length],
                },
            )
        } else if self.captured & capture::USER_MEMORY != 0 {
            let length = (sample.memory_bytes as usize)
                .min(STACK_PAGES * PAGE_BYTES)
                .min(copy.len());
            let start = sp - sp % PAGE_BYTES as u64;
            self.unwind(
                sample,
                &StackMemory {
                    start,
                    bytes: &copy[..length],
                },
            )
        } else {
            let depth = (sample.user_depth as usize).min(MAX_FRAMES);
            let calls = sample.user[..depth]
                .iter()
                .zip(0..)
                .map(|(&address, i)| address.wrapping_sub(i.min(1)));
            (calls.collect(), depth < MAX_FRAMES)
        };
        let process = (sample.pid, sample.process_start_ns);
        for address in addresses {
            let frame = Frame::user(&self.mappings.maps, sample.pid, address);
            frames.push(self.namer.settle(frame, process));
        }
        frames.extend((!is_whole).then(|| Frame::Named("[truncated]".into())));
        frames
    }

    /// An address within each call, and whether the walk got to the outermost one.
    fn unwind(&mut self, sample: &Sample, memory: &StackMemory) -> (Vec<u64>, bool) {
        let (mut registers, mut address) =
            (Unwinder::start(&sample.registers), sample.registers.ip);
        let mut addresses = Vec::new();
        while addresses.len() < MAX_DEPTH {
            let mapping = self.mappings.maps.find(sample.pid, address);
            if mapping.is_none() && !addresses.is_empty() {
                // It is no code, so it is just a word of the stack, which must not be shown.
                break;
            }
            let place = mapping.and_then(|mapping| {
                let module = self.namer.modules.open(&mapping.file, sample.pid)?;
                let offset = mapping.offset_of(address);
                Some((module.index, module.segments.address_of(offset)?))
            });
            addresses.push(address);
            match self.namer.modules.unwinder.step(
                place,
                addresses.len() == 1,
                &mut registers,
                memory,
            ) {
                Ok(Some(return_address)) => address = return_address.wrapping_sub(1),
                Ok(None) => return (addresses, true),
                Err(_) => break,
            }
        }
        (addresses, false)
    }
}
