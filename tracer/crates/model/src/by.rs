//! The choice of `--by`.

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
    pub fn word(self) -> &'static str {
        ["process", "thread", "comm", "cgroup"][self as usize]
    }
}
