//! The flags that choose rows and times. They mean the same in every command.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use regex_lite::Regex;

use super::duration;
use crate::model::{By, Pid, PodPattern, Selection, SortKey, Tid};
use crate::source::live::Schedule;

/// What to watch. By default, everything.
#[derive(Args, Debug, Default)]
#[command(next_help_heading = "What to watch")]
pub struct Watch {
    /// These processes
    #[arg(short, long = "pid", value_name = "PID,…", value_delimiter = ',', value_parser = id)]
    pub pids: Vec<u32>,
    /// These threads
    #[arg(short, long = "tid", value_name = "TID,…", value_delimiter = ',', value_parser = id)]
    pub tids: Vec<u32>,
    /// This process and its descendants, present and future
    #[arg(long, value_name = "PID", value_parser = id)]
    pub tree: Option<u32>,
    /// Only processes in this cgroup or below it; may be repeated
    #[arg(short = 'G', long = "cgroup", value_name = "CGROUP", value_parser = cgroup)]
    pub cgroups: Vec<String>,
    /// Only processes of this pod, or of those named POD-…. NAMESPACE/[POD[/CONTAINER]] works too; may be repeated
    #[arg(long = "pod", value_name = "POD")]
    pub pods: Vec<PodPattern>,
    /// Only processes whose name matches
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    pub comm: Option<Regex>,
}

impl Watch {
    pub fn selection(&self) -> Selection {
        Selection {
            pids: self.pids.iter().copied().map(Pid).collect(),
            tids: self.tids.iter().copied().map(Tid).collect(),
            tree: self.tree.map(Pid),
            cgroups: self.cgroups.clone(),
            pods: self.pods.clone(),
            comm: self.comm.clone(),
            ..Selection::default()
        }
    }
}

pub fn id(text: &str) -> Result<u32, &'static str> {
    let id = text.trim().parse::<i32>().ok().filter(|&id| id > 0);
    id.map(i32::cast_unsigned)
        .ok_or("an id is a number above 0; to select by name, use --comm")
}

/// Takes a cgroup as `/proc/PID/cgroup` has it, with or without the first slash, or as its directory.
fn cgroup(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        return Err("give a path such as /system.slice, or / for the root");
    }
    let path = super::targets::strip_cgroup_mount(text.trim());
    let steps = path.split('/').filter(|step| !matches!(*step, "" | "."));
    Ok(steps.flat_map(|step| ["/", step]).collect())
}

/// Grouping, order and length.
#[derive(Args, Debug, Default)]
#[command(next_help_heading = "Rows")]
pub struct Shape {
    /// Rows for threads as well
    #[arg(short = 'L', long)]
    pub threads: bool,
    /// What a row stands for [default: process]
    #[arg(long, ignore_case = true)]
    pub by: Option<By>,
    /// A figure such as run, runqueue, iowait, switches or max_wait, or pid or comm
    /// [default: active, which is run + runqueue + blocked + iowait]
    #[arg(long, value_name = "FIELD")]
    pub sort: Option<SortKey>,
    /// Only the first N rows [default: 20 in a table, and all otherwise]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub top: Option<usize>,
}

impl Shape {
    pub fn apply(&self, selection: Selection) -> Selection {
        Selection {
            threads: self.threads,
            by: self.by,
            sort: self.sort,
            top: self.top,
            ..selection
        }
    }
}

/// How often, and for how long.
#[derive(Args, Debug)]
#[command(next_help_heading = "Time")]
pub struct Timing {
    /// Time between results, such as 500ms, 1.5s or 2m; a bare number is seconds
    // The service gives one, and its users may give another.
    #[arg(long, value_name = "TIME", value_parser = duration::parse_interval, overrides_with = "interval")]
    pub interval: Option<Duration>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    pub duration: Option<Duration>,
}

impl Timing {
    /// The interval is a second unless one was given.
    pub fn schedule(&self) -> Schedule {
        Schedule {
            interval: self.interval.unwrap_or(Duration::from_secs(1)),
            count: self.count,
            duration: self.duration,
        }
    }
}
