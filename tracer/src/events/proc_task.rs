//! Threads and processes in `/proc`.

use std::fs;

#[derive(PartialEq)]
pub(super) struct Task {
    pub tid: i32,
    pub pid: i32,
    pub comm: String,
    pub parent: i32,
    is_zombie: bool,
}

impl Task {
    pub fn threads_of(pid: i32) -> impl Iterator<Item = Self> {
        let threads =
            ids_in(format!("/proc/{pid}/task")).filter_map(move |tid| Self::read(pid, tid));
        threads.filter(|thread| !thread.is_zombie)
    }

    pub fn read(pid: i32, tid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (comm, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let parent = rest.split(' ').nth(1)?.parse().ok()?;
        Some(Self {
            tid,
            pid,
            comm: comm.into(),
            parent,
            is_zombie: rest.starts_with(['Z', 'X']),
        })
    }
}

pub(super) fn pids() -> impl Iterator<Item = i32> {
    ids_in("/proc".into())
}

fn ids_in(directory: String) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
