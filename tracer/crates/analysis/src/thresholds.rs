//! Every tuned number of the diagnosis, with its reason. `cargo xtask score --replay` shows what changing one does.

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

/// Whether a wait is idle, and where an episode begins and ends.
pub mod waits {
    use super::{MS, SECOND};

    /// A thread that runs for no longer than this has done no real work.
    pub const MOMENT_NS: u64 = 250_000;
    /// Accepting a connection, closing one or passing work on takes no longer than this.
    pub const CHORE_NS: u64 = MS;
    /// One system call wakes its threads within this of one another.
    pub const HERD_NS: u64 = 50_000;
    /// Data on a socket that had sent nothing for this long before the watch is no reply.
    pub const STALE_NS: u64 = 10 * SECOND;
    /// A thread that has slept at a stack this often does so by habit.
    pub const HABITUAL_SLEEPS: u64 = 3;
    /// What happens in more than one round of a thread's loop in this many is a usual part of that loop.
    pub const USUAL_ONE_IN: u64 = 4;
    /// One count or time is negligible beside another that is this many times as large.
    pub const NEGLIGIBLE_RATIO: u64 = 20;
    /// A thread that lives longer than this, or than a quarter of the watch, was not made for just one job.
    pub const LONGEST_JOB_NS: u64 = 2500 * MS;
    /// Lost events end an episode if they hide more than this, since the thread may have been idle meanwhile.
    pub const LONGEST_GAP_NS: u64 = 25 * MS;
    /// Threads are helpers beside others that work this many times as long.
    pub const HELPER_RATIO: u64 = 5;
    /// A helper's episode counts only if others held it up for this long.
    pub const NOTABLE_NS: u64 = 10 * MS;
    /// A thread that wakes others this often in one episode is getting through many jobs, and not one slow one.
    pub const MANY_WAKEUPS: u64 = 8;
    /// A wait or an episode that has not ended is reported once it is this old.
    pub const STUCK_NS: u64 = SECOND;
    /// What began before the watch is dated by the kernel's ticks, and so may be off by this much.
    pub const CLOCK_SLACK_NS: u64 = 20 * MS;
    /// Fewer requests than this that a runtime has set aside may be a few consumers' long polls.
    pub const LEAST_FOR_HANG: usize = 4;
}

// Findings follow.
