//! What a recording's events can tell a profile, and what to say of the rest.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use perf_event_open_sys::bindings as abi;

use crate::perf::catalog::EventType;
use crate::perf::metadata::Metadata;
use crate::perf::sched;
use crate::source::recorded::normaliser::Coverage;

const DELAYS: [&str; 4] = [
    sched::STAT_SLEEP,
    sched::STAT_WAIT,
    sched::STAT_IOWAIT,
    sched::STAT_BLOCKED,
];
const FOR_WAITS: &str = "perf record -a -g -e sched:sched_switch,sched:sched_waking -- sleep 10";
const FOR_ALL: &str = "perf record -g --switch-events -e cpu-clock -e cs/period=1/ -- COMMAND";

/// What an event's samples are used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Time on a CPU. Its periods are nanoseconds if it is a clock, and else cycles.
    Running {
        is_clock: bool,
    },
    /// The stack at the switch that is about to be recorded.
    Leaving,
    Scheduler,
    /// Time off the CPU, which `perf record --off-cpu` has measured.
    OffCpu,
    LeftOut,
}

pub struct Events {
    roles: Vec<Role>,
    pub has_wakeups: bool,
    /// Those of `--switch-events`.
    pub has_switch_records: bool,
    pub is_per_thread: bool,
    pub tells_waits: bool,
    /// Whether the waits come from `--off-cpu`, and not from switches.
    pub has_off_cpu: bool,
    has_delays: bool,
    has_switch_samples: bool,
}

impl Events {
    /// Fails if they can't give what is wanted.
    pub fn of(
        metadata: &Metadata,
        coverage: &Coverage,
        wants_run: bool,
        wants_waits: bool,
    ) -> Result<Self> {
        let (catalog, types) = (&metadata.catalog, metadata.catalog.types());
        let mut roles: Vec<_> = types.iter().map(role).collect();
        // Two measures of the same time would count it twice. A hybrid CPU has an event for each kind of core.
        let clock = roles
            .iter()
            .position(|role| *role == Role::Running { is_clock: true });
        for (event, role) in types.iter().zip(&mut roles) {
            let is_twin = || match clock {
                Some(clock) => clock != event.index,
                None => types[..event.index]
                    .iter()
                    .take(64)
                    .any(|earlier| earlier.name == event.name),
            };
            if matches!(role, Role::Running { .. }) && is_twin() {
                *role = Role::LeftOut;
            }
        }
        let Coverage {
            has_switches,
            has_wakeups,
            is_per_thread,
            ..
        } = *coverage;
        let has_delays = DELAYS.iter().any(|name| catalog.has(name));
        let has_switch_records = types.iter().any(|event| event.attr.context_switch);
        let has_switch_samples = has_switches || roles.contains(&Role::Leaving);
        let times_waits = has_switch_records || (has_switches && (has_wakeups || has_delays));
        // Switches tell more of the same waits, if they have stacks.
        let has_off_cpu = roles.contains(&Role::OffCpu) && !(times_waits && has_switch_samples);
        let events = Self {
            has_off_cpu,
            has_wakeups,
            has_delays,
            has_switch_records,
            is_per_thread,
            tells_waits: times_waits || has_off_cpu,
            has_switch_samples,
            roles,
        };
        match wants_run {
            false => ensure!(
                events.tells_waits,
                catalog.lack(
                    "no switches with wakeups or sched_stat_sleep, and no --switch-events",
                    FOR_WAITS
                )
            ),
            true => ensure!(
                events.samples_run() || (wants_waits && events.tells_waits),
                catalog.lack("no samples of time on a CPU", FOR_ALL)
            ),
        }
        Ok(events)
    }

    pub fn role(&self, event: &EventType) -> Role {
        self.roles
            .get(event.index)
            .copied()
            .unwrap_or(Role::LeftOut)
    }

    fn samples_run(&self) -> bool {
        self.roles
            .iter()
            .any(|role| matches!(role, Role::Running { .. }))
    }

    /// What the profile lacks, and why, by a name for each.
    pub fn gaps(&self, wants_run: bool, wants_waits: bool) -> BTreeMap<String, String> {
        let has_waits = wants_waits && self.tells_waits && !self.has_off_cpu;
        let gaps = [
            (
                wants_waits && self.has_off_cpu,
                "waits",
                "`perf record --off-cpu` keeps sums of the sleeps that ended, so they lack counts and longest times. Each includes the wait for a CPU after it, and blocked time counts as sleep",
            ),
            (
                wants_run && !self.samples_run(),
                "run_stacks",
                "the recording has no samples of time on a CPU, so that time has no stacks: add `-e cpu-clock`",
            ),
            (
                wants_waits && !self.tells_waits,
                "waits",
                "the recording can't tell how long threads waited, so this is time on a CPU alone: add `--switch-events -e cpu-clock -e cs/period=1/`",
            ),
            (
                has_waits && !self.has_switch_samples,
                "wait_stacks",
                "the recording has no samples at switches, so waits have no stacks: add `-e cs/period=1/`",
            ),
            (
                has_waits && self.has_switch_records && (!self.has_wakeups || self.is_per_thread),
                "wakeups",
                "the recording lacks wakeups, so a sleep includes the wait for a CPU after it",
            ),
            (
                has_waits && self.is_per_thread && !self.has_switch_records && !self.has_delays,
                "arrivals",
                "the recording is of some threads alone, and doesn't say when they got a CPU: record with -a or --switch-events",
            ),
        ];
        let gaps = gaps.into_iter().filter(|gap| gap.0);
        gaps.map(|(_, name, reason)| (name.into(), reason.into()))
            .collect()
    }
}

fn role(event: &EventType) -> Role {
    let counts_cycles = || {
        (event.name.split(['/', ':', ',']))
            .any(|word| ["cycles", "cpu-cycles", "cpu_cycles"].contains(&word))
    };
    match (event.attr.pmu, event.attr.config as u32) {
        (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK | abi::PERF_COUNT_SW_TASK_CLOCK) => {
            Role::Running { is_clock: true }
        }
        // A member of a group has no period, and its samples have the stack at its leader's.
        (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CONTEXT_SWITCHES) if event.attr.period > 0 => {
            Role::Leaving
        }
        _ if event.is_off_cpu() => Role::OffCpu,
        (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES) => {
            Role::Running { is_clock: false }
        }
        (abi::PERF_TYPE_TRACEPOINT, _) if event.name.starts_with("sched:") => Role::Scheduler,
        _ if counts_cycles() => Role::Running { is_clock: false },
        _ => Role::LeftOut,
    }
}
