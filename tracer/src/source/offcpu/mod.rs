//! A live sleep profile: reads the hooks' samples, and joins each to the time that it stands for.

mod mappings;
mod profile;
mod stack_times;
mod walker;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use tracer_common::Window;
use tracer_common::blame::Owner;
use tracer_common::stacks::{CallSite, OffCpuSpan, Sample, SwitchIn, capture, kind};

use self::stack_times::{Sampled, StackTimes, ThreadKey, Waker};
use self::walker::Walker;
use super::live::{Live, comm_name};
use crate::host::perf_policy;
use crate::model::{Field, Interval, Profile, Tid};
use crate::stack::{Frame, Frames};
use crate::sys::shared::SharedArray;

pub struct Recorder {
    captured: u32,
    ring: RingBuf<MapData>,
    sites: aya::maps::HashMap<MapData, u64, [u8; size_of::<CallSite>()]>,
    off_cpu_spans: SharedArray<OffCpuSpan>,
    walker: Walker,
    stacks: HashSet<Frames>,
    /// The samples of threads that are still off their CPUs, by id.
    pending: HashMap<u64, Sampled>,
    stack_times: StackTimes,
    /// Samples that the ring had no room for, but that were taken again.
    retried: u64,
}

impl Recorder {
    /// `live` must have been attached with the same `captured`, and have begun.
    pub fn start(live: &mut Live, captured: u32, shortest_ns: u64) -> Result<Self> {
        let window = Window {
            start_ns: live.began_ns(),
            end_ns: u64::MAX,
        };
        let mut recorder = Self {
            captured,
            ring: live.program.take("SAMPLES")?,
            sites: live.program.take("SITES")?,
            off_cpu_spans: live.program.share("OFF_CPU_SPANS")?,
            walker: Walker::new(captured)?,
            stacks: HashSet::new(),
            pending: HashMap::new(),
            stack_times: StackTimes::new(window, shortest_ns),
            retried: 0,
        };
        recorder.find_off_cpu(live)?;
        Ok(recorder)
    }

    /// Samples the threads that are off their CPUs, in as many rounds as the ring needs.
    fn find_off_cpu(&mut self, live: &mut Live) -> Result<()> {
        const MAX_ROUNDS: usize = 16;
        let mut missed = 0;
        for _ in 0..MAX_ROUNDS {
            self.retried += missed;
            let before = live.losses().samples;
            live.program.iterate("find_off_cpu")?;
            missed = live.losses().samples - before;
            self.drain();
            if missed == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Call this every few milliseconds: a short-lived process's files must be opened while it lives.
    pub fn drain(&mut self) {
        // A bound keeps a ring that fills as fast as it is read from starving the caller.
        for _ in 0..1 << 15 {
            let Some(record) = self.ring.next() else {
                break;
            };
            if record.starts_with(&kind::SWITCH_IN.to_ne_bytes()) {
                let back: SwitchIn = bytemuck::pod_read_unaligned(&record);
                if let Some(sampled) = self.pending.remove(&back.off_cpu.sample) {
                    self.stack_times.add(&sampled, &back.off_cpu, back.back_ns);
                }
                continue;
            }
            let (head, copy) = record.split_at(size_of::<Sample>());
            let sample: Sample = bytemuck::pod_read_unaligned(head);
            let mut frames = self.walker.frames(&sample, copy);
            let is_interrupt = sample.kind == kind::WAKER && sample.pid == 0;
            if sample.kind == kind::WAKER {
                frames.push(Frame::Named(match sample.waker {
                    Owner::TIMER => "[timer]".into(),
                    Owner::INTERRUPT => "[interrupt]".into(),
                    _ if is_interrupt => "[unknown]".into(),
                    _ => comm_name(&sample.comm),
                }));
            }
            let frames = self
                .stacks
                .get(&frames[..])
                .cloned()
                .unwrap_or_else(|| frames.into());
            self.stacks.insert(frames.clone());
            if sample.kind != kind::WAKER {
                self.pending.insert(sample.id, sampled(&sample, frames));
            } else if let Some(sleeper) = self.pending.get_mut(&sample.id) {
                sleeper.waker = Some(Waker {
                    frames,
                    is_interrupt,
                });
            }
        }
        self.walker
            .mappings
            .advance(crate::host::clock::read_ns(rustix::time::ClockId::Monotonic) - 20_000_000);
    }

    /// `ledger` is the sum of the run's intervals, with thread rows. Only its threads are kept.
    pub fn finish(mut self, live: &mut Live, ledger: Interval) -> Result<Profile> {
        self.stack_times.window.end_ns = live.began_ns() + ledger.length_ns;
        self.find_off_cpu(live)?;
        let off_cpu_spans: Vec<_> = live
            .used_slots()
            .map(|slot| self.off_cpu_spans.read(slot))
            .collect();
        let sites = self
            .sites
            .iter()
            .flatten()
            .map(|(key, site)| (key, bytemuck::cast(site)));
        let sites: Vec<(u64, CallSite)> = sites.collect();
        self.drain();
        for off_cpu in off_cpu_spans.iter().filter(|off_cpu| off_cpu.left_ns != 0) {
            if let Some(sampled) = self.pending.remove(&off_cpu.sample) {
                self.stack_times.add(&sampled, off_cpu, u64::MAX);
            }
        }
        sites
            .into_iter()
            .for_each(|(key, site)| self.stack_times.spread(key, site.rest));

        let are_mappings_followed = self.walker.mappings.are_followed();
        let namer = self.walker.namer;
        let mut profile = profile::assemble(self.stack_times, ledger, &namer);
        let losses = live.losses();
        profile.health.lost.stacks = losses.samples - self.retried;
        profile.health.lost.call_sites = losses.sites;
        let unavailable = &mut profile.health.unavailable;
        unavailable.clear();
        if self.captured & capture::KERNEL != 0 && namer.kernel().is_empty() {
            let reason = "kernel frames have no names without CAP_SYSLOG: use sudo";
            unavailable.insert("kernel_symbols".into(), reason.into());
        }
        if !are_mappings_followed {
            let reason = format!(
                "the frames of short-lived processes may have no names: {}",
                perf_policy::remedy()
            );
            unavailable.insert("mappings".into(), reason);
        }
        Ok(profile)
    }
}

fn sampled(sample: &Sample, frames: Frames) -> Sampled {
    let registers = sample.registers;
    let is_in_futex = registers.ip != 0 && registers.system_call as u32 == libc::SYS_futex as u32;
    Sampled {
        thread: ThreadKey(Tid(sample.tid), sample.start_ns / 1000),
        comm: comm_name(&sample.comm),
        state: Field::STATES
            .get(sample.state as usize)
            .copied()
            .unwrap_or(Field::Unknown),
        weight: sample.weight,
        is_kernel_thread: registers.ip == 0,
        futex: is_in_futex.then_some(registers.first_argument),
        frames,
        waker: None,
    }
}
