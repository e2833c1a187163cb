//! Which rows a user asked for, and in what shape.

use std::str::FromStr;

use regex_lite::Regex;

use super::{By, Cgroup, Column, Field, Figures, Pid, PodPattern, Process, Tid};

/// `pids`, `tids` and the tree add to one another. `cgroups`, `pods` and `comm` narrow what they give.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub tree: Option<Pid>,
    /// Whether the tree is that of a command that tracer started.
    pub command: bool,
    /// Absolute paths, with no slash at the end. So the root is empty.
    pub cgroups: Vec<String>,
    pub pods: Vec<PodPattern>,
    pub comm: Option<Regex>,
    /// Whether `-L` was given.
    pub threads: bool,
    pub skip_idle: bool,
    pub by: Option<By>,
    pub sort: Option<SortKey>,
    pub top: Option<usize>,
}

impl Selection {
    /// Whether particular processes or threads were named.
    pub fn has_ids(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty() || self.tree.is_some() || self.command
    }

    pub fn is_everything(&self) -> bool {
        !self.has_ids() && !self.narrows()
    }

    /// Whether [`Self::admits`] may refuse a process.
    pub fn narrows(&self) -> bool {
        self.comm.is_some() || self.narrows_by_cgroup()
    }

    pub fn narrows_by_cgroup(&self) -> bool {
        !self.cgroups.is_empty() || !self.pods.is_empty()
    }

    pub fn wants_threads(&self) -> bool {
        self.threads || self.by == Some(By::Thread) || !self.tids.is_empty()
    }

    /// Whether the ids take in the whole of a process.
    pub fn names_process(&self, pid: Pid, in_tree: bool) -> bool {
        !self.has_ids() || in_tree || self.pids.contains(&pid)
    }

    /// Whether the ids take in a thread, by itself or with its process.
    pub fn names_thread(&self, pid: Pid, tid: Tid, in_tree: bool) -> bool {
        self.names_process(pid, in_tree) || self.tids.contains(&tid)
    }

    /// Whether a thread is selected, given its process.
    pub fn takes(&self, tid: Tid, process: &Process) -> bool {
        self.names_thread(process.key.pid, tid, process.in_tree)
            && self.admits(&process.comm, process.cgroup.as_ref())
    }

    /// Whether a process passes `--comm`, `-G` and `--pod`.
    pub fn admits(&self, comm: &str, cgroup: Option<&Cgroup>) -> bool {
        let pod = cgroup.and_then(|cgroup| cgroup.pod.as_ref());
        let names_pod = |pattern: &PodPattern| pod.is_some_and(|pod| pattern.matches(pod));
        let within = |parent: &String| cgroup.is_some_and(|path| is_within(path, parent));
        self.comm.as_ref().is_none_or(|regex| regex.is_match(comm))
            && (self.cgroups.is_empty() || self.cgroups.iter().any(within))
            && (self.pods.is_empty() || self.pods.iter().any(names_pod))
    }
}

fn is_within(cgroup: &str, parent: &str) -> bool {
    let rest = cgroup.strip_prefix(parent);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What rows are ordered by. Figures go from large to small, and ids and names the other way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SortKey {
    /// See [`Figures::active_ns`].
    #[default]
    Active,
    Field(Field),
    Switches,
    MaxWait,
    P99Wait,
    Rss,
    Pid,
    Comm,
}

impl SortKey {
    pub fn all() -> impl Iterator<Item = Self> {
        let rest = [
            Self::Switches,
            Self::MaxWait,
            Self::P99Wait,
            Self::Rss,
            Self::Pid,
            Self::Comm,
        ];
        let fields = Field::ALL.map(Self::Field);
        [Self::Active].into_iter().chain(fields).chain(rest)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Field(field) => field.word(),
            Self::Switches => "switches",
            Self::MaxWait => "max_wait",
            Self::P99Wait => "p99_wait",
            Self::Rss => "rss",
            Self::Pid => "pid",
            Self::Comm => "comm",
        }
    }

    pub fn column(self) -> Option<Column> {
        match self {
            Self::Field(field) => Some(field.column()),
            Self::P99Wait => Some(Column::at(110).when_sorted(36).in_top("P99RUNQ")),
            Self::MaxWait => Some(Column::at(120).always(40)),
            Self::Switches => Some(Column::at(130).always(30)),
            Self::Rss => Some(Column::at(138).unless_zero(33)),
            Self::Active | Self::Pid | Self::Comm => None,
        }
    }

    /// Those that have a column, from left to right.
    pub fn columns() -> Vec<(Self, Column)> {
        let mut columns: Vec<_> =
            (Self::all().filter_map(|key| Some((key, key.column()?)))).collect();
        columns.sort_by_key(|(_, column)| column.place);
        columns
    }

    /// `top`'s columns, with their headings.
    pub fn top_columns() -> Vec<(Self, &'static str)> {
        let columns = Self::columns().into_iter();
        (columns.filter_map(|(key, column)| Some((key, column.top_heading?)))).collect()
    }

    /// The figure to rank by. Ids and names have none.
    pub fn figure(self, figures: &Figures) -> Option<u64> {
        match self {
            Self::Active => Some(figures.active_ns()),
            Self::Field(field) => figures.get(field),
            Self::Switches => figures.switches(),
            Self::Rss => figures.rss_bytes,
            Self::MaxWait => figures
                .get(Field::Runqueue)
                .and(Some(figures.latency.max_ns)),
            Self::P99Wait => {
                let p99_ns = figures.latency.percentile_ns(99);
                figures.get(Field::Runqueue).and(Some(p99_ns))
            }
            Self::Pid | Self::Comm => None,
        }
    }
}

impl FromStr for SortKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase().replace(['-', ' '], "_");
        let word = match word.trim_end_matches("_ns") {
            // As `top` heads the column.
            "runq" => "runqueue",
            "rss_bytes" => "rss",
            word => word,
        };
        Self::all().find(|key| key.word() == word).ok_or_else(|| {
            let words: Vec<_> = Self::all().map(Self::word).collect();
            format!("the fields are {}", words.join(", "))
        })
    }
}
