//! Keeps a CPU's ledger, and notices when it has missed a switch.

use aya_log_ebpf::debug;
use tracer_common::abi::{Control, CpuSlot, NO_SLOT};
use tracer_common::snapshot::Writer;
use tracer_common::{CpuLedger, CpuState, Window};

use crate::atomic::{add, increment, publish};
use crate::config::config;
use crate::kernel::task::Task;
use crate::maps::{CPUS, LEDGERS, control, element};
use crate::slot::find_or_open;

/// A CPU's ledger, brought past the last cut.
#[inline(always)]
pub fn ledger(cpu: u32, window: Window, now: u64) -> Option<&'static mut CpuLedger> {
    let slot: &mut CpuSlot = element(&CPUS, cpu)?;
    slot.ledger.roll_over(window, now, Copier(cpu));
    Some(&mut slot.ledger)
}

#[derive(Clone, Copy)]
struct Copier(u32);

impl Writer<CpuLedger> for Copier {
    #[inline(always)]
    fn with_copy(self, change: impl FnOnce(&mut CpuLedger)) {
        if let Some(slot) = element(&CPUS, self.0) {
            change(&mut slot.saved);
        }
    }

    #[inline(always)]
    fn stamp(self, cut_ns: u64, _: &CpuLedger) {
        if let Some(slot) = element(&CPUS, self.0) {
            publish(&mut slot.saved_at_ns, cut_ns);
        }
    }
}

/// Brings a CPU's ledger past the last cut, and puts it right if it doesn't know that `task` is there.
#[cold]
#[inline(never)]
pub fn resync(cpu: u32, task: Task, now: u64) {
    let Some(control) = control() else { return };
    let Some(ledger) = ledger(cpu, control.window, now) else {
        return;
    };
    if ledger.task == task.address() {
        return;
    }
    displace(ledger, cpu, control, now);
    if config!(verbose) != 0 && ledger.state != CpuState::OFFLINE {
        log_gap(cpu);
    }
    if task.kernel_tid() == 0 {
        return ledger.enter(now, CpuState::IDLE, task.address(), NO_SLOT);
    }
    let slot = find_or_open(task, now);
    let ran_ns = element(&LEDGERS, slot).map_or(0, |thread| {
        let cpu_ns = task.usage().cpu_ns;
        cpu_ns.saturating_sub(thread.totals.usage.cpu_ns)
    });
    if ledger.state != CpuState::BUSY {
        add(
            &mut control.unseen_run_ns,
            ran_ns.min(now.saturating_sub(ledger.booked_ns)),
        );
    }
    ledger.enter(now - ran_ns.min(now), CpuState::BUSY, task.address(), slot);
}

/// Stops the clock of the thread that the ledger takes to be on the CPU.
#[inline(always)]
pub fn displace(ledger: &CpuLedger, cpu: u32, control: &mut Control, now: u64) {
    if let Some(thread) = element(&LEDGERS, ledger.slot)
        && thread.task == ledger.task
        && ledger.state == CpuState::BUSY
        && thread.displace(cpu)
    {
        increment(&mut control.losses.transitions);
        let seen_ns = thread.booked_ns.max(control.window.last_cut(now));
        add(&mut control.unseen_run_ns, now.saturating_sub(seen_ns));
    }
}

#[inline(never)]
fn log_gap(cpu: u32) {
    debug!(&(), "CPU {} missed a switch", cpu);
}
