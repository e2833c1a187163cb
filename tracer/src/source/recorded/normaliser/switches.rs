//! Who has each CPU, also where a switch was missed.

use bytemuck::Zeroable;
use tracer_common::{CpuLedger, CpuState, State};

use super::slots::NO_SLOT;
use super::{MAX_TIME_NS, Normaliser, Step, Thread};
use crate::model::event::IDLE;
use crate::perf::record::{Sample, Switch, TaskId};
use crate::perf::sched::SchedTask;

/// The CPU of a switch record, which doesn't say.
const NO_CPU: u32 = u32::MAX;

impl Normaliser {
    #[inline(always)]
    pub(super) fn switch(
        &mut self,
        sample: &Sample,
        cpu: Option<u32>,
        now: u64,
        prev: SchedTask,
        state: State,
        next: SchedTask,
    ) -> Step {
        // Without its CPU, no switch can be matched with the one before it.
        let number = cpu.unwrap_or_else(|| {
            self.coverage.gaps += 1;
            0
        });
        self.coverage.switches += 1;
        let left = self.on_cpu(number, prev, now);
        if let Some(thread) = self.threads.get_mut(left as usize) {
            thread.rename(prev.padded_comm());
            thread.switch_out(now, state);
            self.observe(left, sample);
            if state == State::DEAD {
                self.threads[left as usize].settle(&self.tasks);
            }
        }
        let slot = if next.tid == IDLE {
            NO_SLOT
        } else {
            self.living_slot(next, now)
        };
        if let Some(thread) = self.threads.get_mut(slot as usize) {
            thread.switch_in(now, number);
        }
        let cpu = &mut self.cpus[number as usize];
        cpu.enter(now, cpu_state(next.tid), next.tid.into(), slot);
        cpu.totals.switches += 1;
        Step::Switch {
            cpu: number,
            prev: left,
            state,
            next: slot,
        }
    }

    /// The slot of a task that has been on `number` at least since `since_ns`.
    #[inline(always)]
    pub(super) fn on_cpu(&mut self, number: u32, task: SchedTask, since_ns: u64) -> u32 {
        match self.cpus.get(number as usize) {
            Some(cpu)
                if cpu.task == u64::from(task.tid)
                    && cpu.state != CpuState::OFFLINE
                    && !self.has_left(cpu, number) =>
            {
                cpu.slot
            }
            _ => self.found_on_cpu(number, task, since_ns),
        }
    }

    #[inline(always)]
    fn has_left(&self, cpu: &CpuLedger, number: u32) -> bool {
        self.threads
            .get(cpu.slot as usize)
            .is_some_and(|thread| thread.is_dead() || thread.ledger.cpu != number)
    }

    /// No switch said that the task is here: it has been since the start, or events were missed.
    #[cold]
    fn found_on_cpu(&mut self, number: u32, task: SchedTask, mut since_ns: u64) -> u32 {
        if self.cpus.len() <= number as usize {
            let mut unseen = CpuLedger::zeroed();
            (unseen.slot, unseen.booked_ns) = (NO_SLOT, self.start_ns());
            self.cpus.resize(number as usize + 1, unseen);
        }
        let cpu = self.cpus[number as usize];
        let is_first = cpu.state == CpuState::OFFLINE;
        if is_first {
            since_ns = self.start_ns();
        } else if self.took_leaders_tid(cpu.slot, task.tid) {
            self.cpus[number as usize].task = task.tid.into();
            return cpu.slot;
        } else {
            self.coverage.gaps += 1;
            self.displace(number);
        }
        let slot = match task.tid {
            IDLE => NO_SLOT,
            tid if is_first && self.slots.get(tid).is_none() => {
                self.open(Thread::new(tid, since_ns, State::RUN))
            }
            _ => self.living_slot(task, since_ns),
        };
        if let Some(thread) = self.threads.get_mut(slot as usize) {
            thread.ledger.cpu = number;
        }
        self.cpus[number as usize].enter(since_ns, cpu_state(task.tid), task.tid.into(), slot);
        slot
    }

    /// A thread that calls exec takes its dead leader's tid, and no event says so.
    fn took_leaders_tid(&mut self, slot: u32, tid: u32) -> bool {
        let leader_is_dead = self
            .slots
            .get(tid)
            .is_some_and(|leader| self.threads[leader as usize].is_dead());
        let Some(thread) = self
            .threads
            .get_mut(slot as usize)
            .filter(|thread| leader_is_dead && !thread.is_dead())
        else {
            return false;
        };
        let took = self
            .tasks
            .by_kernel_tid(thread.tid)
            .is_some_and(|(_, pid)| pid == tid);
        if took {
            thread.took_over = true;
            self.slots
                .set(std::mem::replace(&mut thread.tid, tid), None);
            self.slots.set(tid, Some(slot));
        }
        took
    }

    pub(super) fn displace(&mut self, number: u32) {
        if let Some(thread) = self
            .cpus
            .get(number as usize)
            .and_then(|cpu| self.threads.get_mut(cpu.slot as usize))
            && thread.ledger.displace(number)
        {
            *thread.missed.get_mut() += 1;
        }
    }

    pub(super) fn switch_record(&mut self, switch: Switch) -> Option<Step> {
        // Not every file says in its header what it followed.
        self.coverage.is_per_thread |= !switch.is_cpu_wide;
        let state = match (switch.is_out, switch.is_preempted) {
            (false, _) => State::RUN,
            (true, true) => State::RUNQUEUE,
            (true, false) => State::SLEEP,
        };
        self.cross(switch.task, switch.time_ns, state)
    }

    /// Half a switch, onto a CPU or off it, unless `sched_switch` has told of it.
    pub(super) fn cross(&mut self, id: TaskId, now: u64, state: State) -> Option<Step> {
        if self.coverage.has_switches && !self.coverage.is_per_thread {
            return None;
        }
        self.tasks.observe(id, None);
        let task = self
            .tasks
            .get(id.tid)
            .filter(|task| id.tid != IDLE && !task.exited && now < MAX_TIME_NS)?;
        let (tid, comm) = (
            self.tasks.kernel_tid(id.tid).unwrap_or(id.tid),
            task.comm.clone(),
        );
        let known = self
            .slots
            .get(tid)
            .filter(|&slot| !self.threads[slot as usize].is_dead());
        let slot = known.unwrap_or_else(|| self.open(Thread::new(tid, now, State::UNKNOWN)));
        let thread = &mut self.threads[slot as usize];
        let (prev, next) = match (thread.ledger.state, state) {
            (State::RUN, State::RUN) => return None,
            (_, State::RUN) => {
                thread.switch_in(now, NO_CPU);
                (NO_SLOT, slot)
            }
            (State::RUN | State::UNKNOWN, _) | (_, State::DEAD) => {
                thread.switch_out(now, state);
                (slot, NO_SLOT)
            }
            _ => return None,
        };
        comm.inspect(|comm| thread.rename(comm.as_bytes()));
        thread.is_followed = true;
        self.pass(now);
        Some(Step::Switch {
            cpu: NO_CPU,
            prev,
            state,
            next,
        })
    }
}

fn cpu_state(tid: u32) -> CpuState {
    if tid == IDLE {
        CpuState::IDLE
    } else {
        CpuState::BUSY
    }
}
