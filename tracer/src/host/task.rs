//! Finds threads and processes in `/proc`.

use std::fs;

/// A thread, as of one look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub tid: i32,
    pub pid: i32,
    pub comm: String,
    pub parent: i32,
    pub is_runnable: bool,
    start_ticks: u64,
    is_zombie: bool,
}

impl Task {
    /// The living thread with this id.
    pub fn find(tid: i32) -> Option<Task> {
        let status = status(tid)?;
        let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
        Task::read(pid.trim().parse().ok()?, tid).filter(|task| !task.is_zombie)
    }

    /// The living threads of a process.
    pub fn threads_of(pid: i32) -> impl Iterator<Item = Task> {
        numbered_entries(&format!("/proc/{pid}/task"))
            .filter_map(move |tid| Task::read(pid, tid))
            .filter(|task| !task.is_zombie)
    }

    /// The same thread as it is now, unless it has ended.
    pub fn again(&self) -> Option<Task> {
        Task::read(self.pid, self.tid)
            .filter(|now| !now.is_zombie && now.start_ticks == self.start_ticks)
    }

    /// Tells it from a later thread with the same id.
    pub fn identity(&self) -> (i32, u64) {
        (self.tid, self.start_ticks)
    }

    pub fn read(pid: i32, tid: i32) -> Option<Task> {
        let stat = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        Task::parse(pid, &String::from_utf8_lossy(&stat))
    }

    fn parse(pid: i32, stat: &str) -> Option<Task> {
        // The name may hold anything, parentheses included.
        let (tid, rest) = stat.split_once(" (")?;
        let (comm, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        Some(Task {
            tid: tid.parse().ok()?,
            pid,
            comm: comm.to_owned(),
            is_runnable: *fields.first()? == "R",
            is_zombie: matches!(*fields.first()?, "Z" | "X"),
            parent: fields.get(1)?.parse().ok()?,
            start_ticks: fields.get(19)?.parse().ok()?,
        })
    }
}

pub fn pids() -> impl Iterator<Item = i32> {
    numbered_entries("/proc")
}

/// The text of `/proc/TASK/status`. A name in it need not be UTF-8.
pub fn status(task: impl std::fmt::Display) -> Option<String> {
    let bytes = fs::read(format!("/proc/{task}/status")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn numbered_entries(directory: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Task;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_name_confuses_the_fields(comm in "[ ()Z0-9\n]{0,15}") {
            let stat = format!("7 ({comm}) S 3 7 7 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 1 0 555 1 1\n");
            let expected = Task { tid: 7, pid: 6, comm, parent: 3, is_runnable: false, start_ticks: 555, is_zombie: false };
            prop_assert_eq!(Task::parse(6, &stat), Some(expected));
        }
    }
}
