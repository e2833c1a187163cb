//! Which figures a recording's events can tell, and why not the others.

use crate::model::Field;
use crate::perf::metadata::Metadata;
use crate::perf::sched;

pub struct Coverage {
    pub has_switches: bool,
    pub has_wakeups: bool,
    follows_a_command: bool,
    /// Without `-a`, what other tasks do to these is not seen.
    pub is_per_thread: bool,
    has_runtime: bool,
    has_migrations: bool,
    /// `sched_stat_sleep`, `_blocked` and `_iowait`, which are silent while schedstats are off.
    has_delays: [bool; 3],
    pub has_schedstats_on: bool,
    pub switches: u64,
    /// Times that a CPU ran another task than its last switch had given it.
    pub gaps: u64,
}

impl Coverage {
    pub fn new(metadata: &Metadata) -> Self {
        let catalog = &metadata.catalog;
        let switch = catalog
            .types()
            .iter()
            .find(|event| event.name == sched::SWITCH);
        Self {
            is_per_thread: switch.is_some_and(|event| metadata.is_per_thread(event)),
            has_switches: catalog.has(sched::SWITCH),
            has_wakeups: catalog.has(sched::WAKING) || catalog.has(sched::WAKEUP),
            follows_a_command: sched::follows_a_command(catalog),
            has_runtime: catalog.has(sched::RUNTIME),
            has_migrations: catalog.has(sched::MIGRATE),
            has_delays: [sched::STAT_SLEEP, sched::STAT_BLOCKED, sched::STAT_IOWAIT]
                .map(|name| catalog.has(name)),
            has_schedstats_on: false,
            switches: 0,
            gaps: 0,
        }
    }

    /// A recording of some tasks alone sees them leave their CPUs, but rarely arrive.
    pub fn is_of_whole_cpus(&self) -> bool {
        self.has_switches && !self.follows_a_command && self.gaps * 2 <= self.switches
    }

    /// Threads that only hand a CPU to one another leave no gaps, so this goes by what the file says too.
    pub fn has_every_switch(&self) -> bool {
        self.is_of_whole_cpus() && !self.is_per_thread
    }

    /// `None` if the figure can be told.
    pub fn why_not(&self, field: Field) -> Option<&'static str> {
        let [sleep, blocked, iowait] = self.has_delays.map(|has| has && self.has_schedstats_on);
        let unless = |can: bool, reason| (!can).then_some(reason);
        let switches = unless(self.has_switches, "the recording has no sched_switch");
        let runs = switches.or(unless(
            self.is_of_whole_cpus(),
            "the recording lacks the switches of other tasks: record with -a",
        ));
        let wakeups = |or_else: bool| {
            runs.or(unless(
                self.has_wakeups || or_else,
                "the recording has no sched_waking or sched_wakeup",
            ))
        };
        match field {
            Field::Alive => None,
            Field::Run | Field::Unknown => runs,
            Field::Runqueue | Field::Stopped => wakeups(false),
            Field::Sleep => wakeups(sleep),
            Field::Blocked => wakeups(blocked),
            Field::Iowait => runs.or(unless(iowait, "the recording has no sched_stat_iowait, which needs schedstats: waits for I/O count as blocked")),
            Field::Throttled => Some("no tracepoint tells of CPU quotas"),
            Field::MemoryStall | Field::MajorFaults | Field::ReadBytes | Field::WriteBytes => Some("scheduler events don't tell of memory or of bytes"),
            Field::Cpu => unless(self.has_runtime, "the recording has no sched_stat_runtime"),
            Field::VoluntarySwitches | Field::InvoluntarySwitches => switches,
            Field::Migrations => unless(self.has_migrations, "the recording has no sched_migrate_task"),
        }
    }
}
