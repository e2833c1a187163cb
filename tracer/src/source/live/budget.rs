//! Fits the maps into what tracer's cgroup can still take.
//!
//! They are charged to it. Past its limit the kernel kills some process there, which may be another tracer.

use anyhow::{Result, ensure};
use tracer_common::abi::{Config, Mode};

use super::sizes::{
    self, CONNECTIONS, Capacity, DEFAULT_THREADS, LEAST_LOG_RECORDS, LEAST_SAMPLE_BYTES,
};
use crate::text::say;
use crate::text::units::bytes;

/// About what a record of the log takes in the reader: its copies, and the spans that it becomes.
pub const BYTES_PER_READ_RECORD: u64 = 300;

/// Makes the maps smaller if they don't fit, and says so. Fails if that is not enough.
pub fn fit(config: &mut Config, capacity: &Capacity, may_lower_threads: bool) -> Result<()> {
    let Some(room) = &capacity.room else {
        return Ok(());
    };
    let wanted = *config;
    // Stacks and timelines grow in what is left. A command that is run beside a collector leaves some for that too.
    let spare_bytes = capacity.loader_bytes.max(match config.mode {
        _ if config.is_standing() => room.bytes / 3,
        Mode::LEDGER => 0,
        _ => room.bytes / 2,
    });
    while taken_bytes(config, capacity) + spare_bytes > room.bytes
        && let Some(smaller) = halved(config, capacity, may_lower_threads)
    {
        *config = smaller;
    }
    let needed_bytes = taken_bytes(config, capacity) + capacity.loader_bytes;
    let state = format!(
        "cgroup {} has a memory limit of {}, of which {} is free",
        room.cgroup,
        bytes(room.limit_bytes),
        bytes(room.bytes)
    );
    ensure!(
        needed_bytes <= room.bytes,
        "{state}, and tracer needs {} or more for {} threads: \
         raise the limit (MemoryMax= in a unit, resources.limits.memory in a pod), or lower --max-threads",
        bytes(needed_bytes),
        config.slots
    );
    let cuts = [
        (config.slots < wanted.slots).then(|| format!("{} threads", config.slots)),
        (config.connections < wanted.connections)
            .then(|| format!("{} connections", config.connections)),
        (config.log_records < wanted.log_records)
            .then(|| format!("{} events for each CPU", config.log_records)),
        (config.sample_bytes < wanted.sample_bytes)
            .then(|| format!("{} of samples", bytes(config.sample_bytes.into()))),
    ];
    let cuts: Vec<_> = cuts.into_iter().flatten().collect();
    if !cuts.is_empty() {
        say(format_args!(
            "tracer: {state}, so tracer has room for only {}",
            cuts.join(", ")
        ));
    }
    Ok(())
}

/// The maps, and a reading of the whole log.
fn taken_bytes(config: &Config, capacity: &Capacity) -> u64 {
    let records = u64::from(config.log_records * config.log_cpus);
    sizes::kernel_bytes(config, capacity.possible_cpus) + records * BYTES_PER_READ_RECORD
}

/// With half the slots, half the connections, half the log or half the ring of samples: whichever saves most, if any may be halved.
fn halved(config: &Config, capacity: &Capacity, may_lower_threads: bool) -> Option<Config> {
    let [mut slots, mut connections, mut log, mut samples] = [*config; 4];
    let least_slots = DEFAULT_THREADS.0.max(2 * capacity.threads);
    if may_lower_threads && config.slots > least_slots {
        sizes::set_slots(&mut slots, least_slots.max(config.slots / 2));
    }
    if config.connections > CONNECTIONS.0 {
        sizes::set_connections(&mut connections, CONNECTIONS.0.max(config.connections / 2));
    }
    if config.log_records > LEAST_LOG_RECORDS {
        sizes::set_log(&mut log, capacity, config.log_records / 2);
    }
    if config.sample_bytes > LEAST_SAMPLE_BYTES {
        samples.sample_bytes /= 2;
    }
    let taken = |config: &Config| taken_bytes(config, capacity);
    let least = [slots, connections, log, samples]
        .into_iter()
        .min_by_key(taken);
    least.filter(|least| taken(least) < taken(config))
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::host::memory::Room;

    /// Of `why`, or of `run --slow`, on a machine with 16 GiB.
    fn fitted(mode: Mode, cpus: [u32; 2], free_mib: Option<u64>) -> Result<Config> {
        let capacity = Capacity {
            memory_bytes: 16 << 30,
            present_cpus: cpus[0],
            possible_cpus: cpus[1],
            threads: 1500,
            loader_bytes: 30 << 20,
            room: free_mib.map(|mib| Room {
                bytes: mib << 20,
                limit_bytes: 256 << 20,
                cgroup: "/pod".into(),
            }),
        };
        let flags = Config {
            stacks: 1,
            mode,
            ..Config::zeroed()
        };
        let mut config = sizes::sized(flags, &capacity, None);
        fit(&mut config, &capacity, true).map(|()| config)
    }

    #[test]
    fn cpus_that_are_only_possible_get_small_rings_of_their_own() {
        let [whole, part] =
            [4, 128].map(|possible| fitted(Mode::SLOW, [4, possible], None).unwrap());
        assert_eq!((whole.log_records, part.log_records), (1 << 17, 1 << 17));
        let mut next = 0;
        for (first, size) in (0..128).map(|cpu| part.log_shape().ring(cpu)) {
            assert!(first == next && size.is_power_of_two());
            next += size;
        }
        assert!(sizes::of_maps(&part, 128).any(|map| map == ("EVENT_LOG", next)));
        assert!(next <= 5 << 17);
    }

    #[test]
    fn the_log_and_the_rings_shrink_to_what_is_free_and_past_that_the_limit_is_named() {
        for (mode, cpus) in [
            (Mode::WHY, 2),
            (Mode::WHY, 96),
            (Mode::SLOW, 2),
            (Mode::SLOW, 96),
        ] {
            let config = fitted(mode, [cpus; 2], Some(150)).unwrap();
            assert!(sizes::kernel_bytes(&config, cpus) <= 100 << 20 && config.slots >= 3000);
        }
        let refusal = fitted(Mode::WHY, [96; 2], Some(30))
            .unwrap_err()
            .to_string();
        let start = "cgroup /pod has a memory limit of 256 MiB, of which 30.0 MiB is free, and tracer needs";
        assert!(refusal.starts_with(start), "{refusal}");
    }
}
