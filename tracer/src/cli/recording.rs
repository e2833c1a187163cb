//! Opening a `perf.data` file for a command.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Usage;
use crate::model::Selection;
use crate::perf::Reader;

/// A file that is read faster than this gets no progress bar.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

/// `streams_to_stdout`: results appear as the file is read, where a bar could garble them.
pub fn open(path: &Path, streams_to_stdout: bool) -> Result<Reader> {
    refuse_terminal(path)?;
    with_progress(Reader::open(path)?, streams_to_stdout)
}

pub fn with_progress(mut reader: Reader, streams_to_stdout: bool) -> Result<Reader> {
    let is_pipe = rustix::fs::fstat(io::stdout())
        .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_fifo());
    if !(streams_to_stdout && (io::stdout().is_terminal() || is_pipe)) {
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let (started, mut bar) = (Instant::now(), None);
        reader.on_progress(Box::new(move |done, total| {
            if started.elapsed() > QUIET_PERIOD {
                let new = || {
                    ProgressBar::new(total)
                        .with_style(style.clone())
                        .with_finish(ProgressFinish::AndClear)
                };
                bar.get_or_insert_with(new).set_position(done);
            }
        }));
    }
    Ok(reader)
}

pub fn refuse_terminal(path: &Path) -> Result<(), Usage> {
    match path == Path::new("-") && io::stdin().is_terminal() {
        true => Err(Usage(
            "standard input is a terminal: pipe a recording in, or name a file".into(),
        )),
        false => Ok(()),
    }
}

/// Takes the progress bar down, and says what was wrong with the file.
pub fn close(reader: Reader, path: &Path) {
    let warnings = reader.warnings();
    drop(reader);
    for warning in warnings {
        crate::text::say(format_args!(
            "tracer: warning: {}: {warning}",
            path.display()
        ));
    }
}

pub fn refuse_cgroups(selection: &Selection) -> Result<()> {
    if !selection.narrows_by_cgroup() && selection.by != Some(crate::model::By::Cgroup) {
        return Ok(());
    }
    Err(Usage(
        "a perf.data file doesn't say which cgroup or pod a thread is in: choose by pid or name"
            .into(),
    )
    .into())
}

/// Where perf keeps a copy of each file that it has recorded.
pub fn build_id_cache() -> Option<PathBuf> {
    let chosen = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    chosen.or(std::env::home_dir().map(|home| home.join(".debug")))
}
