//! The choice of `--by`.

use super::{Cgroup, Name};

/// What a row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[default]
    Process,
    Thread,
    Comm,
    Cgroup,
}

impl By {
    /// A process's cgroup for [`Self::Cgroup`], and otherwise its name.
    pub fn key(self, comm: &Name, cgroup: Option<&Cgroup>) -> Name {
        match (self, cgroup) {
            (Self::Cgroup, Some(cgroup)) => cgroup.path.clone(),
            (Self::Cgroup, None) => "unknown".into(),
            _ => comm.clone(),
        }
    }

    pub fn word(self) -> &'static str {
        ["process", "thread", "comm", "cgroup"][self as usize]
    }
}
