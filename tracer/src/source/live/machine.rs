//! An interval's share of the figures that the kernel keeps for the whole machine.

use std::collections::HashMap;

use crate::host::{cpus, pressure};
use crate::model::{Detours, Interval, Pressure};

#[derive(Default)]
pub struct Machine {
    detours_ns: HashMap<u32, [u64; 3]>,
    pressure_ns: [u64; 3],
}

impl Machine {
    pub fn read(&mut self, interval: &mut Interval) {
        let now = cpus::detours_ns();
        let unavailable = &mut interval.health.unavailable;
        if now.is_empty() {
            let reason = "/proc/stat can't be read";
            unavailable.extend(Detours::NAMES.map(|name| (name.into(), reason.into())));
        }
        for cpu in interval.cpus.iter_mut().filter(|_| !now.is_empty()) {
            // A CPU has no line while it is offline.
            let grown = |&later| growth(self.detours_ns.entry(cpu.cpu).or_insert(later), later);
            let [irq_ns, softirq_ns, steal_ns] = now.get(&cpu.cpu).map_or([0; 3], grown);
            cpu.detours = Some(Detours {
                irq_ns,
                softirq_ns,
                steal_ns,
            });
        }
        if let [Some(cpu), Some(memory), Some(io)] =
            ["cpu", "memory", "io"].map(pressure::stalled_ns)
        {
            let [cpu_ns, memory_ns, io_ns] = growth(&mut self.pressure_ns, [cpu, memory, io]);
            interval.pressure = Some(Pressure {
                cpu_ns,
                memory_ns,
                io_ns,
            });
        }
    }
}

fn growth(seen: &mut [u64; 3], later: [u64; 3]) -> [u64; 3] {
    std::array::from_fn(|at| {
        let more = later[at].saturating_sub(seen[at]);
        seen[at] += more;
        more
    })
}
