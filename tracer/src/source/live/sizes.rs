//! How large the maps are, given the flags and the machine.

use tracer_common::Ledger;
use tracer_common::abi::{ColdSlot, Config, CounterReading};
use tracer_common::blame::ThreadBlame;
use tracer_common::event_log::Record;
use tracer_common::vigil::Vigil;

use crate::stack::python::MAX_INTERPRETERS;

/// By default the threads' slots take one part in this many of the machine's memory, within these bounds on their number.
const SLOTS_SHARE: u64 = 128;
const DEFAULT_THREADS: (u64, u64) = (2048, 40_000);
/// How many records `why`'s event log has, on all CPUs together.
const LOG_RECORDS: u64 = 1 << 21;
/// A log that stays on takes no more than one part in this many of the memory.
const STANDING_LOG_SHARE: u64 = 350;
const MAX_SITES: u32 = 1 << 17;

fn memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

pub fn default_threads(config: &Config) -> u32 {
    let fitting = memory_bytes() / SLOTS_SHARE / bytes_per_thread(config) as u64;
    fitting.clamp(DEFAULT_THREADS.0, DEFAULT_THREADS.1) as u32
}

/// How many records each CPU's ring has.
pub fn log_records(cpus: u32, stays_on: bool) -> u32 {
    let (whole, least) = match stays_on {
        true => (
            memory_bytes() / STANDING_LOG_SHARE / size_of::<Record>() as u64,
            1 << 10,
        ),
        false => (LOG_RECORDS, 1 << 14),
    };
    1 << (whole / u64::from(cpus)).clamp(least, 1 << 17).ilog2()
}

/// The entries of each map that isn't the same on every machine. None is 0.
pub fn of_maps(config: &Config, cpus: u32) -> impl Iterator<Item = (&'static str, u32)> {
    let (slots, stacks) = (config.slots, config.stacks.min(1));
    let is_vigilant = config.slow_us.min(1);
    let spans = stacks * (1 - is_vigilant);
    let sizes = [
        ("CPUS", cpus),
        ("LEDGERS", slots),
        ("COLD_SLOTS", slots),
        ("OWNERS", slots),
        ("FREE_SLOTS", slots),
        ("LAST_READINGS", cpus * config.counters),
        ("THREAD_COUNTS", slots * config.counters),
        ("PYTHONS", MAX_INTERPRETERS * stacks),
        ("PYTHON_THREADS", slots * stacks),
        ("OFF_CPU_SPANS", slots * spans),
        ("SITES", MAX_SITES * spans),
        ("SAMPLES", sample_ring_bytes(config, cpus)),
        ("CPU_LOGS", cpus * config.blame),
        ("BLAME", slots * config.blame),
        ("EVENT_LOG", cpus * config.log_records),
        ("VIGILS", slots * is_vigilant),
    ];
    sizes.into_iter().map(|(name, size)| (name, size.max(1)))
}

/// A power of two. The reader maps it twice, and all of that counts as resident.
fn sample_ring_bytes(config: &Config, cpus: u32) -> u32 {
    match () {
        () if config.slow_us != 0 => (cpus * config.log_records * 8)
            .clamp(1 << 20, 16 << 20)
            .next_power_of_two(),
        () if config.watches_all != 0 && config.stacks != 0 => 64 << 20,
        () if config.stacks | config.log_records != 0 => {
            cpus.clamp(16, 64).next_power_of_two() << 20
        }
        () => 0,
    }
}

/// About what the maps take for each thread.
pub fn bytes_per_thread(config: &Config) -> usize {
    /// Its entry in the hash by address, and its place among the free.
    const INDEX_BYTES: usize = 84;
    size_of::<Ledger>()
        + size_of::<ColdSlot>()
        + INDEX_BYTES
        + config.blame as usize * size_of::<ThreadBlame>()
        + config.slow_us.min(1) as usize * size_of::<Vigil>()
        + config.counters as usize * size_of::<CounterReading>()
}
