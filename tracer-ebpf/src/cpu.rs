//! Keeps a CPU's ledger, and notices when it has missed a switch.

use aya_log_ebpf::debug;
use tracer_common::abi::{Control, CpuSlot, NO_SLOT};
use tracer_common::{CpuLedger, CpuState, Window};

use crate::atomic::{increment, publish};
use crate::config::config;
use crate::maps::{CPUS, LEDGERS, control, element};
use crate::slot::find_or_open;
use crate::task::Task;

/// A CPU's ledger, brought past the last cut.
#[inline(always)]
pub fn ledger(cpu: u32, window: Window, now: u64) -> Option<&'static mut CpuLedger> {
    let CpuSlot {
        ledger,
        saved,
        saved_at_ns,
        ..
    } = element(&CPUS, cpu)?;
    ledger.catch_up(window, now, |ledger| save(ledger, saved, saved_at_ns));
    Some(ledger)
}

#[cold]
#[inline(never)]
fn save(ledger: &CpuLedger, saved: &mut CpuLedger, saved_at_ns: &mut u64) {
    *saved = *ledger;
    publish(saved_at_ns, ledger.booked_ns);
}

/// Puts the ledger right when `task` is on the CPU, and no switch has said so.
#[cold]
#[inline(never)]
pub fn resync(ledger: &mut CpuLedger, cpu: u32, task: Task, now: u64) {
    if let Some(control) = control() {
        displace(ledger, cpu, control);
    }
    if config!(verbose) != 0 && ledger.state != CpuState::OFFLINE {
        log_gap(cpu, now - ledger.switched_ns);
    }
    if task.kernel_tid() == 0 {
        return ledger.enter(now, CpuState::IDLE, task.address(), NO_SLOT);
    }
    let slot = find_or_open(task, now);
    let ran_ns = element(&LEDGERS, slot).map_or(0, |thread| {
        let cpu_ns = task.usage().cpu_ns;
        cpu_ns.saturating_sub(thread.totals.usage.cpu_ns)
    });
    ledger.enter(now - ran_ns.min(now), CpuState::BUSY, task.address(), slot);
}

/// Stops the clock of the thread that the ledger takes to be on the CPU.
#[inline(always)]
pub fn displace(ledger: &CpuLedger, cpu: u32, control: &mut Control) {
    if let Some(thread) = element(&LEDGERS, ledger.slot)
        && thread.task == ledger.task
        && ledger.state == CpuState::BUSY
        && thread.displace(cpu)
    {
        increment(&mut control.losses.transitions);
    }
}

#[inline(never)]
fn log_gap(cpu: u32, ns: u64) {
    debug!(&(), "CPU {} missed a switch in the last {} ns", cpu, ns);
}
