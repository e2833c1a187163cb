//! The table of figures that every row has. An entry here brings a figure from the kernel's totals to
//! dumps, CSV, metrics, `--sort`, tables and `top`.

use tracer_common::memory::Io;
use tracer_common::{State, Totals, Usage};

use super::Column;

/// What a figure counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Count,
    Bytes,
}

macro_rules! fields {
    (from $totals:pat => $(
        #[doc = $help:literal]
        $variant:ident($name:literal, $unit:ident, $column:expr) = $value:expr;
    )*) => {
        /// A figure that adds up, over threads and over intervals.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field {
            $(#[doc = $help] $variant,)*
        }

        impl Field {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name in dumps.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn unit(self) -> Unit {
                [$(Unit::$unit),*][self as usize]
            }

            pub fn help(self) -> &'static str {
                [$($help),*][self as usize].trim_start()
            }

            pub fn column(self) -> Column {
                [$($column),*][self as usize]
            }

            /// Each field's value, in the order of [`Self::ALL`]. A total that no entry uses is an error.
            #[deny(unused_variables)]
            pub fn values(&$totals: &Totals) -> [u64; Self::ALL.len()] {
                [$($value),*]
            }
        }
    };
}

fields! {
    from Totals {
        ns,
        usage: Usage { cpu_ns, voluntary_switches, involuntary_switches, migrations },
        throttled_ns,
        io: Io { major_faults, read_bytes, write_bytes },
        memory_stall_ns,
        // These two are the histogram's.
        max_wait_ns: _,
        waits: _,
    } =>

    /// Time between birth and death, summed over threads
    Alive("alive_ns", Nanoseconds, Column::at(100)) = ns.iter().sum();
    /// Time on a CPU
    Run("run_ns", Nanoseconds, Column::at(10).always(90).in_top("RUN")) = ns[State::RUN.index()];
    /// Time waiting for a CPU
    Runqueue("runqueue_ns", Nanoseconds, Column::at(30).always(80).delay().in_top("RUNQ")) = ns[State::RUNQUEUE.index()];
    /// Time waiting interruptibly, or as an idle kernel thread
    Sleep("sleep_ns", Nanoseconds, Column::at(70).always(50)) = ns[State::SLEEP.index()];
    /// Time waiting uninterruptibly, not for I/O
    Blocked("blocked_ns", Nanoseconds, Column::at(50).always(70).delay().in_top("BLOCKED")) = ns[State::BLOCKED.index()];
    /// Time waiting uninterruptibly for I/O
    Iowait("iowait_ns", Nanoseconds, Column::at(60).always(70).delay().in_top("IOWAIT")) = ns[State::IOWAIT.index()];
    /// Time stopped, traced or frozen
    Stopped("stopped_ns", Nanoseconds, Column::at(80).unless_zero(55)) = ns[State::STOPPED.index()];
    /// Time whose state can't be told, because an event was missed
    Unknown("unknown_ns", Nanoseconds, Column::at(90).unless_zero(25)) = ns[State::UNKNOWN.index()];
    /// The part of the run-queue time that a CPU quota caused
    Throttled("throttled_ns", Nanoseconds, Column::at(40).unless_zero(75).delay()) = throttled_ns;
    /// CPU time by the scheduler's own clock, as top and getrusage report it
    Cpu("cpu_ns", Nanoseconds, Column::at(20).in_place_of_run(90)) = cpu_ns;
    /// Times a thread left its CPU to wait
    VoluntarySwitches("voluntary_switches", Count, Column::at(140)) = voluntary_switches.into();
    /// Times a thread was preempted
    InvoluntarySwitches("involuntary_switches", Count, Column::at(150)) = involuntary_switches.into();
    /// Times a thread moved to another CPU
    Migrations("migrations", Count, Column::at(160)) = migrations;
    /// The part of all the states that went on reclaim, compaction, swap and refaults
    MemoryStall("memory_stall_ns", Nanoseconds, Column::at(65).unless_zero(74).delay().in_top("MEMORY")) = memory_stall_ns;
    /// Page faults that had to read from a disk or from swap
    MajorFaults("major_faults", Count, Column::at(136).unless_zero(15)) = major_faults;
    /// Bytes read from storage
    ReadBytes("read_bytes", Bytes, Column::at(132).unless_zero(35).in_top("READ")) = read_bytes;
    /// Bytes written to storage, or dirtied in the page cache
    WriteBytes("write_bytes", Bytes, Column::at(134).unless_zero(35).in_top("WRITE")) = write_bytes;
}

impl Field {
    /// The figures that add up to [`Self::Alive`], in the order of the state machine's totals.
    pub const STATES: [Self; State::TIMED] = [
        Self::Sleep,
        Self::Blocked,
        Self::Iowait,
        Self::Stopped,
        Self::Run,
        Self::Runqueue,
        Self::Unknown,
    ];

    /// The name without its unit, for flags and headings.
    pub fn word(self) -> &'static str {
        self.name().trim_end_matches("_ns")
    }
}
