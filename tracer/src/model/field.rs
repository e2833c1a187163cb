//! The table of figures that every row has. Each output reads it, so a new figure is one entry here.

/// What a figure counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Count,
}

macro_rules! fields {
    ($($variant:ident $name:literal $unit:ident $help:literal,)*) => {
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
                [$($help),*][self as usize]
            }
        }
    };
}

fields! {
    Alive "alive_ns" Nanoseconds "Time between birth and death, summed over threads",
    Run "run_ns" Nanoseconds "Time on a CPU",
    Runqueue "runqueue_ns" Nanoseconds "Time waiting for a CPU",
    Sleep "sleep_ns" Nanoseconds "Time waiting interruptibly, or as an idle kernel thread",
    Blocked "blocked_ns" Nanoseconds "Time waiting uninterruptibly, not for I/O",
    Iowait "iowait_ns" Nanoseconds "Time waiting uninterruptibly for I/O",
    Stopped "stopped_ns" Nanoseconds "Time stopped, traced or frozen",
    Unknown "unknown_ns" Nanoseconds "Time whose state can't be told, because an event was missed",
    Throttled "throttled_ns" Nanoseconds "The part of the run-queue time that a CPU quota caused",
    Cpu "cpu_ns" Nanoseconds "CPU time by the scheduler's own clock, as top and getrusage report it",
    VoluntarySwitches "voluntary_switches" Count "Times a thread left its CPU to wait",
    InvoluntarySwitches "involuntary_switches" Count "Times a thread was preempted",
    Migrations "migrations" Count "Times a thread moved to another CPU",
}

impl Field {
    /// The figures that add up to [`Self::Alive`], in the order of the state machine's totals.
    pub const STATES: [Self; tracer_common::State::TIMED] = [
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
