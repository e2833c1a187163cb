//! The flags of `tracer events`, and the output that they choose.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ValueEnum, value_parser};

use super::feed::Feed;
use super::filter::Filter;
use crate::cli::child::Launch;
use crate::cli::duration;
use crate::cli::flags::Watch;
use crate::cli::out::{self, Out};
use crate::perf::catalog::Catalog;
use crate::perf::tasks::Tasks;
use crate::render::events::{Encoder, Json, Perfetto, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(aliases = ["txt", "text"])]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    #[value(aliases = ["pftrace", "perfetto-trace"])]
    Perfetto,
}

impl out::Format for Format {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;

    fn is_binary(self) -> bool {
        self == Self::Perfetto
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Tracepoints, as SYSTEM:NAME or globs; may be repeated
    /// [default: sched:sched_switch, with wakeups for Perfetto; from a file, all that it has]
    #[arg(short, long = "event", value_name = "EVENT,…")]
    pub(super) events: Vec<String>,
    /// Read a perf.data file, or standard input for `-`
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["filter", "duration", "mmap_pages", "command"])]
    pub(super) input: Option<PathBuf>,
    /// List the events that there are, or those that match
    #[arg(long, value_name = "GLOB", num_args = 0..=1, default_missing_value = "")]
    pub(super) list: Option<String>,
    /// Have the kernel drop the events that don't match, such as 'prev_pid == 812 && prev_state != 0'
    #[arg(long, value_name = "EXPRESSION")]
    pub(super) filter: Option<String>,
    /// Stop after N events
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) count: Option<u64>,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    pub(super) duration: Option<Duration>,
    /// Pages in each CPU's buffer [default: 4 MiB]
    #[arg(short, long, value_name = "PAGES", value_parser = value_parser!(u32).range(1..=1 << 18))]
    pub(super) mmap_pages: Option<u32>,
    #[command(flatten)]
    pub(super) watch: Watch,
    #[command(flatten)]
    pub(super) out: Out<Format>,
    #[command(flatten)]
    pub(super) launch: Launch,
}

impl Args {
    pub(super) fn events(&self) -> Option<String> {
        (!self.events.is_empty()).then(|| self.events.join(","))
    }

    pub(super) fn feed(&self, catalog: &Catalog, filter: Filter, tasks: Tasks) -> Result<Feed> {
        let has_command = self.launch.is_given();
        let encoder: Box<dyn Encoder> = match self.out.format(has_command)? {
            Format::Table => Box::new(Text),
            Format::Json => Box::new(Json::default()),
            Format::Perfetto => Box::new(Perfetto::new(catalog)),
        };
        Ok(Feed::new(
            filter,
            tasks,
            encoder,
            self.out.open(has_command)?,
            self.count,
        ))
    }

    pub(super) fn format(&self) -> Result<Format> {
        self.out.spare(&self.input)?;
        self.out.format(self.launch.check()?)
    }
}
