//! Spans from a hardware trace (Intel PT, Arm CoreSight), which the installed perf decodes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::symlink;
use std::path::{Component, Path};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use tempfile::TempDir;

use super::impatient::Impatient;
use super::script_line::{Branch, Line};
use super::span::{Ending, Origin, RecordingStats, Span};
use crate::perf::maps::{FileKind, MappedFile};
use crate::perf::metadata::AuxTrace;

/// perf can spin for ever on a damaged trace.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// The decoder walks the code, so it is given exactly the files that were found and checked here.
pub(super) struct Decoder {
    symfs: TempDir,
    arguments: Vec<OsString>,
    /// What perf said on standard error.
    pub remarks: String,
}

pub(super) enum Step {
    Span(Span),
    /// Tracing began at this address, whether or not the decoder could go on from it.
    Entry(Origin, u64),
}

impl Decoder {
    pub fn new(recording: &Path) -> Result<Self> {
        let symfs =
            tempfile::tempdir().context("cannot make a temporary directory (see TMPDIR)")?;
        let arguments = vec![
            "-i".into(),
            std::path::absolute(recording)?.into(),
            "--symfs".into(),
            symfs.path().into(),
        ];
        Ok(Self {
            symfs,
            arguments,
            remarks: String::new(),
        })
    }

    pub fn provide(&mut self, file: &MappedFile, found: &Path) -> io::Result<()> {
        let found = std::path::absolute(found)?;
        if let FileKind::Kernel { .. } = file.kind {
            self.arguments.extend(["-k".into(), found.into()]);
            return Ok(());
        }
        // The recorded path is untrusted: only its plain parts are used, so the link stays inside.
        let parts = file
            .path()
            .components()
            .filter(|part| matches!(part, Component::Normal(_)));
        let link = match file
            .build_id_hex()
            .as_deref()
            .and_then(|id| id.split_at_checked(2))
        {
            Some((head, tail)) if file.path() == Path::new("[vdso]") => {
                format!(".debug/.build-id/{head}/{tail}/vdso").into()
            }
            _ => parts.collect::<std::path::PathBuf>(),
        };
        let link = self.symfs.path().join(link);
        fs::create_dir_all(link.parent().unwrap_or(self.symfs.path()))?;
        symlink(found, link)
    }

    pub fn run(
        &mut self,
        trace: AuxTrace,
        stats: &mut RecordingStats,
        mut visit: impl FnMut(Step) -> Result<()>,
    ) -> Result<()> {
        // perf refuses a field that the trace lacks, and only perf knows which those are.
        let mut fields = vec!["pid", "tid", "cpu", "time", "event", "flags", "ip", "addr"];
        // No branch follows CoreSight's last range. With `l`, and a period that never comes round, perf
        // gives an instruction sample at the end of each stretch of trace, and nowhere else.
        let itrace = if trace == AuxTrace::CoreSight {
            "--itrace=bei1000000000000000il1"
        } else {
            "--itrace=be"
        };
        loop {
            let mut stitcher = Stitcher::new(trace);
            if self.script(itrace, &fields.join(","), |line| {
                stitcher.add(line, stats, &mut visit)
            })? {
                return stitcher
                    .unclosed
                    .into_values()
                    .try_for_each(|span| visit(Step::Span(span)));
            }
            let is_refused = |field: &&str| {
                self.remarks
                    .contains(&format!("Cannot print '{field}' field"))
            };
            match fields[2..4]
                .iter()
                .position(is_refused)
                .filter(|_| stats.decoded_branches == 0)
            {
                Some(index) => fields.remove(2 + index),
                None => bail!(
                    "perf could not decode the trace: {}",
                    self.remarks.trim().replace('\n', "; ")
                ),
            };
        }
    }

    /// Streams perf's lines to `visit`, and returns whether perf succeeded.
    fn script(
        &mut self,
        itrace: &str,
        fields: &str,
        mut visit: impl FnMut(Line) -> Result<()>,
    ) -> Result<bool> {
        const MAX_REMARKS_BYTES: u64 = 1 << 20;
        let mut remarks: File = tempfile::tempfile()?;
        let mut perf = Command::new("perf")
            .args(["script", "--force", itrace, "--ns", "--hide-call-graph", "-F", fields])
            .args(&self.arguments)
            .env("PERF_CONFIG", "/dev/null")
            .env("DEBUGINFOD_URLS", "")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(remarks.try_clone()?)
            .spawn()
            .context("cannot run perf, which decodes Intel PT and CoreSight traces: install linux-perf (Debian), linux-tools (Ubuntu) or perf (Fedora)")?;
        let mut lines = BufReader::new(Impatient(
            perf.stdout.take().expect("it was piped"),
            MAX_SILENCE,
        ))
        .split(b'\n');
        let streamed =
            lines.try_for_each(|line| visit(Line::parse(&String::from_utf8_lossy(&line?))));
        if streamed.is_err() {
            perf.kill()?;
        }
        let status = perf.wait()?;
        let mut text = Vec::new();
        remarks.rewind()?;
        remarks.take(MAX_REMARKS_BYTES).read_to_end(&mut text)?;
        self.remarks = String::from_utf8_lossy(&text).into_owned();
        streamed.map(|()| status.success())
    }
}

/// A CPU or, in a per-thread recording, a thread.
type TraceId = (Option<u32>, Option<u32>);

fn trace_of(origin: Origin) -> TraceId {
    (origin.cpu, origin.tid.filter(|_| origin.cpu.is_none()))
}

/// Joins each branch to the one before it in the same trace.
struct Stitcher {
    /// At an interrupt, Intel's traces name the instruction that is yet to run, and CoreSight the last that did.
    marks_next_instruction: bool,
    /// The last branch's target in each trace.
    open: HashMap<TraceId, u64>,
    /// What is known to have run since then.
    unclosed: BTreeMap<TraceId, Span>,
}

impl Stitcher {
    fn new(trace: AuxTrace) -> Self {
        Self {
            marks_next_instruction: trace != AuxTrace::CoreSight,
            open: HashMap::default(),
            unclosed: BTreeMap::new(),
        }
    }

    fn add(
        &mut self,
        line: Line,
        stats: &mut RecordingStats,
        visit: &mut impl FnMut(Step) -> Result<()>,
    ) -> Result<()> {
        let Branch {
            origin,
            from,
            to,
            begins_trace,
            ends_trace,
            is_asynchronous,
        } = match line {
            Line::Branch(branch) => branch,
            Line::Other => return Ok(()),
            Line::Reached {
                origin,
                address: last,
            } => {
                if let Some(&first) = self.open.get(&trace_of(origin)) {
                    self.unclosed.insert(
                        trace_of(origin),
                        Span {
                            origin,
                            first,
                            last,
                            ending: Ending::Ran,
                            mispredicted: None,
                        },
                    );
                }
                return Ok(());
            }
            Line::Error { cpu } => {
                stats.decoding_errors += 1;
                self.open.retain(|&(open_cpu, _), _| {
                    cpu.is_some() && open_cpu.is_some() && open_cpu != cpu
                });
                return Ok(());
            }
        };
        stats.decoded_branches += 1;
        let trace = trace_of(origin);
        self.unclosed.remove(&trace);
        let first = if ends_trace || to == 0 {
            self.open.remove(&trace)
        } else {
            self.open.insert(trace, to)
        };
        match first {
            _ if begins_trace || from == 0 => visit(Step::Entry(origin, to)),
            None => Ok(()),
            Some(first) => {
                let ending = if is_asynchronous && self.marks_next_instruction {
                    Ending::DidNotRun
                } else {
                    Ending::Ran
                };
                visit(Step::Span(Span {
                    origin,
                    first,
                    last: from,
                    ending,
                    mispredicted: None,
                }))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(script: &str) -> Vec<(u64, u64, Ending)> {
        let mut stitcher = Stitcher::new(AuxTrace::IntelPt);
        let mut spans = Vec::new();
        for line in script.lines() {
            let mut keep = |step| {
                if let Step::Span(span) = step {
                    spans.push((span.first, span.last, span.ending));
                }
                Ok(())
            };
            stitcher
                .add(Line::parse(line), &mut RecordingStats::default(), &mut keep)
                .unwrap();
        }
        spans
    }

    #[test]
    fn no_span_crosses_a_gap_an_error_or_a_cpu() {
        let script = "\
            1/1 [000] branches: tr strt 0 => 10
            2/2 [001] branches: tr strt 0 => 500
            1/1 [000] branches: jmp 18 => 20
             instruction trace error type 1 time 1.000000000 cpu 0 pid 1 tid 1 ip 0x20 code 8: Lost trace data
            1/1 [000] branches: jmp 28 => 30
            2/2 [001] branches: hw int 508 => 600
            1/1 [000] branches: tr end  call 38 => 40
            1/1 [000] branches: jmp 48 => 50
            1/1 [000] branches: tr strt 0 => 60";
        let expected = [
            (0x10, 0x18, Ending::Ran),
            (0x500, 0x508, Ending::DidNotRun),
            (0x30, 0x38, Ending::Ran),
        ];
        assert_eq!(spans(script), expected);
    }
}
