//! A live profile: reads the hooks' samples, and joins each to the time that it stands for.

mod assemble;
mod frames;
mod mappings;
mod stack_times;

use std::time::Duration;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use foldhash::HashMap;
use rustix::time::ClockId;
use tracer_common::Window;
use tracer_common::blame::Owner;
use tracer_common::stacks::{CallSite, OffCpuSpan, Sample, SwitchIn, capture, kind};

use self::frames::Frames;
use self::stack_times::{Sampled, StackTimes, ThreadKey, Waker};
use super::live::{Live, comm_name};
use crate::host::clock::read_ns;
use crate::host::perf_policy;
use crate::model::{Field, Interval, Profile, Tid};
use crate::stack::{StackId, Stacks};
use crate::sys::shared::SharedArray;

/// How often the ring is read: soon enough to open a short-lived process's files, and else seldom, to cost less.
const BUSY_PAUSE: Duration = Duration::from_millis(5);
const QUIET_PAUSE: Duration = Duration::from_millis(25);
/// It is busy for this long after a sample of a process this young, or after many samples at once.
const BUSY_NS: u64 = 500_000_000;
const MANY_SAMPLES: usize = 64;
/// A span that was not sampled as it began is sampled once it is this old.
const LONG_NS: u64 = 20_000_000;

pub struct Recorder {
    captured: u32,
    ring: RingBuf<MapData>,
    sites: aya::maps::HashMap<MapData, u64, [u8; size_of::<CallSite>()]>,
    off_cpu_spans: SharedArray<OffCpuSpan>,
    frames: Frames,
    stacks: Stacks,
    /// The samples of threads that are still off their CPUs, by id.
    pending: HashMap<u64, Sampled>,
    /// The id of each slot's last one. A new one replaces it, in case its end was lost.
    last_pending: HashMap<u64, u64>,
    stack_times: StackTimes,
    /// Samples that the ring had no room for, but that were taken again.
    retried: u64,
    /// On the clock that counts from boot.
    busy_until_ns: u64,
    /// When to look for long spans again, on the hooks' clock.
    next_look_ns: u64,
}

impl Recorder {
    /// `live` must have been attached with the same `captured`, and have begun.
    pub fn start(
        live: &mut Live,
        captured: u32,
        shortest_ns: u64,
        period: Duration,
    ) -> Result<Self> {
        let window = Window {
            start_ns: live.began_ns(),
            end_ns: u64::MAX,
        };
        let mut recorder = Self {
            captured,
            ring: live.program.take("SAMPLES")?,
            sites: live.program.take("SITES")?,
            off_cpu_spans: live.program.share("OFF_CPU_SPANS")?,
            frames: Frames::new(live, captured)?,
            stacks: Stacks::default(),
            pending: HashMap::default(),
            last_pending: HashMap::default(),
            stack_times: StackTimes::new(window, shortest_ns),
            retried: 0,
            busy_until_ns: read_ns(ClockId::Boottime) + BUSY_NS,
            next_look_ns: 0,
        };
        if captured & capture::ON_CPU != 0 {
            live.program.start_timers(period)?;
        }
        recorder.find_off_cpu(live)?;
        Ok(recorder)
    }

    /// Samples the threads that are off their CPUs, in as many rounds as the ring needs.
    fn find_off_cpu(&mut self, live: &mut Live) -> Result<()> {
        const MAX_ROUNDS: usize = 16;
        if self.captured & capture::OFF_CPU == 0 {
            return Ok(());
        }
        let mut missed = 0;
        for _ in 0..MAX_ROUNDS {
            self.retried += missed;
            let before = live.losses().samples;
            live.find_off_cpu(u64::MAX)?;
            missed = live.losses().samples - before;
            self.drain();
            if missed == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Catches up with the hooks, and returns how soon to do so again.
    pub fn poll(&mut self, live: &mut Live) -> Result<Duration> {
        self.find_long_spans(live)?;
        Ok(self.drain())
    }

    /// A busy site passes over most of its spans, and a long one among them may have another caller.
    fn find_long_spans(&mut self, live: &mut Live) -> Result<()> {
        let now_ns = read_ns(ClockId::Monotonic);
        if self.captured & capture::OFF_CPU == 0 || now_ns < self.next_look_ns {
            return Ok(());
        }
        let until_ns = now_ns - LONG_NS;
        let mut spans = live.used_slots().map(|slot| self.off_cpu_spans.read(slot));
        if spans.any(|span| span.sample == 0 && (1..until_ns).contains(&span.left_ns)) {
            live.find_off_cpu(until_ns)?;
        }
        // On a large machine, looking takes no more than a twentieth of one CPU.
        self.next_look_ns = now_ns + (read_ns(ClockId::Monotonic) - now_ns) * 20;
        Ok(())
    }

    /// Reads the samples that have come, and returns how soon to do so again.
    fn drain(&mut self) -> Duration {
        // A bound keeps a ring that fills as fast as it is read from starving the caller.
        let records = (0..1 << 15).take_while(|_| self.read_record()).count();
        self.frames
            .mappings
            .advance(read_ns(ClockId::Monotonic) - 20_000_000);
        let now_ns = read_ns(ClockId::Boottime);
        if records > MANY_SAMPLES {
            self.busy_until_ns = now_ns + BUSY_NS;
        }
        if now_ns < self.busy_until_ns {
            BUSY_PAUSE
        } else {
            QUIET_PAUSE
        }
    }

    /// Returns whether there was one.
    fn read_record(&mut self) -> bool {
        let Some(record) = self.ring.next() else {
            return false;
        };
        let kind: u64 = bytemuck::pod_read_unaligned(&record[..8]);
        if kind == kind::SWITCH_IN {
            let back: SwitchIn = bytemuck::pod_read_unaligned(&record);
            let sampled = self.pending.remove(&back.off_cpu.sample);
            (self.stack_times).add(sampled.as_ref(), &back.off_cpu, back.back_ns);
        } else if kind == kind::PYTHON {
            self.frames
                .hold(Box::new(bytemuck::pod_read_unaligned(&record)));
        } else {
            let (head, copy) = record.split_at(size_of::<Sample>());
            let sample: Sample = bytemuck::pod_read_unaligned(head);
            let has_not_run = || {
                let off_cpu = matches!(kind, kind::LEFT | kind::FOUND)
                    .then(|| self.off_cpu_spans.read(sample.slot as usize));
                off_cpu.is_some_and(|off_cpu| off_cpu.sample == sample.id && off_cpu.left_ns != 0)
            };
            let Some(frames) = self.frames.of(&sample, copy, has_not_run) else {
                return true;
            };
            drop(record);
            match self.stacks.add(&frames) {
                Some(stack) => self.book(&sample, stack),
                None => self.stack_times.dropped += 1,
            }
        }
        true
    }

    fn book(&mut self, sample: &Sample, stack: StackId) {
        if sample.pid != 0 {
            self.busy_until_ns = self.busy_until_ns.max(sample.process_start_ns + BUSY_NS);
        }
        match sample.kind {
            kind::RUNNING if sample.time_ns > self.stack_times.window.end_ns => {}
            kind::RUNNING => self
                .stack_times
                .add_running(sample.site, &sampled(sample, stack)),
            kind::WAKER => {
                if let Some(sleeper) = self.pending.get_mut(&sample.id) {
                    sleeper.waker = Some(waker(sample, stack));
                }
            }
            _ => {
                if let Some(last) = self.last_pending.insert(sample.slot, sample.id) {
                    self.pending.remove(&last);
                }
                self.pending.insert(sample.id, sampled(sample, stack));
            }
        }
    }

    /// `ledger` is the sum of the run's intervals, with thread rows. Only its threads are kept, in `states`.
    pub fn finish(
        mut self,
        live: &mut Live,
        ledger: Interval,
        states: &[Field],
    ) -> Result<Profile> {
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
                self.stack_times.add(Some(&sampled), off_cpu, u64::MAX);
            }
        }
        sites
            .into_iter()
            .for_each(|(key, site)| self.stack_times.add_brief(key, site.rest));

        let (losses, dropped) = (live.losses(), self.stack_times.dropped);
        let Frames {
            mappings,
            walker,
            pythons,
            ..
        } = self.frames;
        let mut profile =
            assemble::assemble(self.stack_times, ledger, states, &walker, &self.stacks);
        profile.health.lost.stacks = losses.samples - self.retried + dropped;
        profile.health.lost.call_sites = losses.sites;
        let unavailable = &mut profile.health.unavailable;
        unavailable.extend(
            pythons
                .unsupported
                .map(|reason| ("python_frames".into(), reason)),
        );
        if !mappings.are_followed() {
            let reason = format!(
                "the frames of short-lived processes may have no names: {}",
                perf_policy::remedy()
            );
            unavailable.insert("mappings".into(), reason);
        }
        Ok(profile)
    }
}

fn waker(sample: &Sample, stack: StackId) -> Waker {
    let is_interrupt = sample.pid == 0;
    let who = match sample.waker {
        Owner::TIMER => "[timer]".into(),
        Owner::INTERRUPT => "[interrupt]".into(),
        _ if is_interrupt => "[unknown]".into(),
        _ => comm_name(&sample.comm),
    };
    Waker {
        who,
        stack,
        is_interrupt,
    }
}

fn sampled(sample: &Sample, stack: StackId) -> Sampled {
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
        stack,
        waker: None,
    }
}
