//! A dump as a file has it, and its way into the model.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use serde::Deserialize;
use tracer_common::State;

use super::head::Head;
use super::records::bare;
use super::row::{Counters, Row, Rows, Text};
use crate::model::{
    self, By, Interval, Name, Origin, Pid, Process, ProcessKey, Thread, ThreadState, Tid,
};

/// Ten years, as for `--interval`.
const LONGEST_NS: u64 = 10 * 365 * 86_400 * 1_000_000_000;

#[derive(Deserialize)]
struct Dump<'a> {
    #[serde(default)]
    host: Name,
    #[serde(default)]
    boot_id: Name,
    interval_ns: u64,
    #[serde(default)]
    selection: Selection,
    #[serde(default)]
    has_families: bool,
    #[serde(borrow)]
    processes: Option<Rows<'a>>,
    groups: Option<Rows<'a>>,
    threads: Option<Rows<'a>>,
    #[serde(default)]
    cpus: Vec<Cpu>,
    #[serde(rename = "self")]
    own_cost: Option<OwnCost>,
    #[serde(default)]
    health: Health,
}

#[derive(Default, Deserialize)]
struct Selection {
    by: Option<String>,
    top: Option<u64>,
    #[serde(default)]
    skip_idle: bool,
}

#[derive(Deserialize)]
struct Cpu {
    cpu: u32,
    busy_ns: u64,
    idle_ns: u64,
    offline_ns: u64,
    switches: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnCost {
    cpu_ns: u64,
    rss_bytes: u64,
    kernel_memory_bytes: u64,
    counters: Counters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Health {
    lost: Lost,
    merged_intervals: u64,
    unavailable: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lost {
    threads: u64,
    new_threads: u64,
    exits: u64,
    transitions: u64,
    recursion_misses: u64,
}

/// Turns dumps into intervals, and gives keys to what has none in the file.
#[derive(Default)]
pub struct Decoder {
    boots: HashMap<(Name, Name), u32>,
    groups: HashMap<Name, u64>,
    /// The smallest `--top` that a dump was written with.
    pub top: Option<u64>,
    /// Whether any was written with `--skip-idle`.
    pub lacks_idle: bool,
    /// How many rows had states that don't add up.
    pub unbalanced: u64,
}

impl Decoder {
    pub fn decode(&mut self, text: &[u8], head: &Head) -> Result<Interval> {
        let dump: Dump = serde_json::from_str(str::from_utf8(bare(text))?)?;
        ensure!(
            dump.interval_ns <= LONGEST_NS,
            "its interval is over 10 years"
        );
        ensure!(
            dump.processes.is_some() || dump.groups.is_some(),
            "it has neither `processes` nor `groups`"
        );
        let is_of_one_host = dump
            .processes
            .iter()
            .chain(&dump.groups)
            .flat_map(|rows| &rows.0)
            .all(|row| row.host.is_none());
        ensure!(
            is_of_one_host,
            "it is a report over several hosts: give their dumps"
        );
        self.top = self.top.into_iter().chain(dump.selection.top).min();
        self.lacks_idle |= dump.selection.skip_idle;

        let next = self.boots.len() as u32;
        let boot = *self
            .boots
            .entry((dump.host.clone(), dump.boot_id.clone()))
            .or_insert(next);
        let by = match dump.selection.by.as_deref() {
            Some("cgroup") => By::Cgroup,
            _ => By::Comm,
        };
        let grouped = dump.processes.is_none().then_some(by);
        let processes: Vec<_> = match dump.processes {
            Some(rows) => rows.0.into_iter().map(|row| process(row, boot)).collect(),
            None => dump
                .groups
                .into_iter()
                .flat_map(|rows| rows.0)
                .map(|row| self.group(row, boot, by))
                .collect(),
        };
        self.unbalanced += processes
            .iter()
            .filter(|row| !row.figures.adds_up())
            .count() as u64;
        let mut cpus: Vec<_> = dump.cpus.into_iter().map(Cpu::into_model).collect();
        cpus.sort_by_key(|cpu| cpu.cpu);
        Ok(Interval {
            origin: Origin {
                host: dump.host,
                boot_id: dump.boot_id,
                run_id: head.run.as_str().into(),
            },
            seq: head.seq,
            end: Some(head.end),
            length_ns: dump.interval_ns,
            threads: dump
                .threads
                .map_or(Vec::new(), |rows| threads(rows.0, &processes, boot)),
            processes,
            cpus,
            cpu_hosts: Vec::new(),
            grouped,
            has_families: dump.has_families,
            own_cost: dump.own_cost.map(OwnCost::into_model),
            health: dump.health.into_model(),
        })
    }

    /// A group stands in as a process with pid 0, whose start time is a number for its key.
    fn group(&mut self, row: Row, boot: u32, by: By) -> Process {
        let mut group = process(row, boot);
        let next = self.groups.len() as u64;
        group.key.pid = Pid(0);
        group.key.start_us = *self.groups.entry(group.comm.clone()).or_insert(next);
        group.cgroup = (by == By::Cgroup).then(|| group.comm.clone());
        group
    }
}

fn process(row: Row, boot: u32) -> Process {
    Process {
        key: ProcessKey {
            pid: Pid(row.pid),
            start_us: row.start_us,
            boot,
        },
        ppid: Pid(row.ppid),
        comm: row.name.name(),
        cgroup: row.cgroup.as_ref().map(Text::name),
        family: row.family,
        quota: row.quota,
        exited: row.exited,
        thread_count: row.thread_count.into(),
        threads_started: row.threads_started.unwrap_or(0).into(),
        others: row.process_count.saturating_sub(1).into(),
        figures: row.figures,
        ..Process::default()
    }
}

fn threads(rows: Vec<Row>, processes: &[Process], boot: u32) -> Vec<Thread> {
    let mut keys: Vec<_> = processes.iter().map(|process| process.key).collect();
    keys.sort_unstable();
    let thread = |row: Row| {
        // A pid may be used twice in an interval. The thread is of the last process to start before it.
        let own = ProcessKey {
            pid: Pid(row.pid),
            start_us: row.start_us,
            boot,
        };
        let after = keys.partition_point(|key| *key <= own);
        let mut near = keys[after.saturating_sub(1)..].iter().take(2);
        Thread {
            tid: Tid(row.tid),
            process: *near.find(|key| key.pid == own.pid).unwrap_or(&own),
            start_us: row.start_us,
            comm: row.name.name(),
            state: ThreadState {
                state: state(&row),
                ns: row.state_ns,
                is_estimate: row.state_estimated,
            },
            figures: row.figures,
        }
    };
    rows.into_iter().map(thread).collect()
}

fn state(row: &Row) -> State {
    match &*row.state.0 {
        _ if row.exited => State::DEAD,
        "run" => State::RUN,
        "runqueue" => State::RUNQUEUE,
        "sleep" => State::SLEEP,
        "blocked" => State::BLOCKED,
        "iowait" => State::IOWAIT,
        "stopped" => State::STOPPED,
        _ => State::UNKNOWN,
    }
}

impl Cpu {
    fn into_model(self) -> model::Cpu {
        let Self {
            cpu,
            busy_ns,
            idle_ns,
            offline_ns,
            switches,
        } = self;
        model::Cpu {
            cpu,
            busy_ns,
            idle_ns,
            offline_ns,
            switches,
        }
    }
}

impl OwnCost {
    fn into_model(self) -> model::OwnCost {
        model::OwnCost {
            cpu_ns: self.cpu_ns,
            rss_bytes: self.rss_bytes,
            kernel_memory_bytes: self.kernel_memory_bytes,
            counters: self.counters.into_model(),
        }
    }
}

impl Health {
    fn into_model(self) -> model::Health {
        let Lost {
            threads,
            new_threads,
            exits,
            transitions,
            recursion_misses,
        } = self.lost;
        model::Health {
            lost: model::Lost {
                threads,
                new_threads,
                exits,
                transitions,
                recursion_misses,
                ..model::Lost::default()
            },
            merged_intervals: self.merged_intervals,
            unavailable: self.unavailable,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::analysis::Digest;
    use crate::dump;
    use crate::text::json;

    const SAMPLE: &str = include_str!("../../../../tests/data/schema-1.jsonl");

    fn decode(text: &[u8]) -> Result<Interval> {
        Decoder::default().decode(text, &Head::parse(text)?)
    }

    #[test]
    fn every_field_of_the_sample_is_read_as_it_was_written() {
        let selection = model::Selection {
            threads: true,
            command: true,
            ..Default::default()
        };
        for line in SAMPLE.lines() {
            let mut again = Vec::new();
            let interval = decode(line.as_bytes()).unwrap();
            json::write_line(&mut again, &dump::Dump::new(&interval, None, &selection)).unwrap();
            let [old, new] = [line.as_bytes(), &again]
                .map(|text| serde_json::from_slice::<serde_json::Value>(text).unwrap());
            for (key, value) in old.as_object().unwrap() {
                assert_eq!(&new[key], value, "{key}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_dump_that_is_cut_short_is_never_taken_for_whole(at: prop::sample::Index) {
            let line = SAMPLE.lines().next().unwrap().as_bytes();
            prop_assert!(decode(&line[..at.index(line.len())]).is_err());
        }

        #[test]
        fn numbers_of_any_size_are_refused_or_summed(seed: u64, every in 1..40_u64, huge in prop::sample::select(vec![0, u32::MAX.into(), u64::MAX])) {
            let selection = model::Selection::default();
            let mut digest = Digest::new(&selection);
            let mut count = seed % every;
            let number = regex_lite::Regex::new(r#"_ns":\d+"#).unwrap();
            for line in SAMPLE.lines() {
                let line = number.replace_all(line, |old: &regex_lite::Captures| {
                    count += 1;
                    if count % every == 0 { format!("_ns\":{huge}") } else { old[0].to_owned() }
                });
                decode(line.as_bytes()).into_iter().for_each(|interval| digest.add(interval));
            }
            prop_assert!(digest.finish().total.length_ns <= LONGEST_NS * SAMPLE.lines().count() as u64);
        }
    }
}
