//! Streams the records of a `perf.data` file in time order, in bounded memory.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::header::{self, Opened};
use super::metadata::Metadata;
use super::part::{Contents, Part, Step};
use super::queue::ReorderQueue;
use super::record::Record;
use super::same_boot;
use crate::input::Input;

/// perf ends a round each time that it has emptied every CPU's buffer. One that goes on for longer
/// than this is ended here, so that memory is bounded.
const MAX_ROUND_BYTES: usize = 256 << 20;
/// simpleperf marks no rounds, but merges the buffers as it writes.
const SIMPLEPERF_ROUND_BYTES: usize = 4 << 20;
/// Nor does `perf record --threads`, but each of its files is one buffer's, in order.
const ROUND_BYTES_OF_A_PART: usize = 256 << 10;
const MAX_PARTS: usize = 1000;
/// Progress takes a system call to find, and a round may be a few records. It is told this far apart.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Told the bytes read so far, and the size of the file.
pub(crate) type Progress = Box<dyn FnMut(u64, u64) + Send>;

pub(crate) struct Reader {
    parts: Vec<Part>,
    contents: Contents,
    max_round_bytes: usize,
    /// The newest time when the last round ended. No record after this round can be older.
    safe_ns: u64,
    at_end: bool,
    progress: Option<Progress>,
    /// How much had been read when progress was last told.
    told_bytes: u64,
}

impl Reader {
    /// Opens a file, a directory that `perf record` made, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let reader = Self::input(path).and_then(|(input, data)| Self::of(input, &data));
        reader.with_context(|| format!("cannot read {}", path.display()))
    }

    /// What [`Self::open`] would give to [`Self::of`].
    pub fn input(path: &Path) -> Result<(Input, PathBuf)> {
        let data = Some(path.join("data")).filter(|data| data.is_file());
        let data = data.unwrap_or(path.into());
        let file = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open(&data),
        };
        Ok((Input::new(file?)?, data))
    }

    /// Any other parts of the recording are beside `path`.
    pub fn of(input: Input, path: &Path) -> Result<Self> {
        let Opened {
            input,
            order,
            metadata,
            data_end,
            is_simpleperf,
            has_parts,
            warnings,
        } = header::open(input)?;
        let queue = ReorderQueue::new(order);
        let mut parts = vec![Part::new(input, data_end)];
        if has_parts {
            parts.extend(parts_beside(path)?);
        }
        let max_round_bytes = match (is_simpleperf, has_parts) {
            (true, _) => SIMPLEPERF_ROUND_BYTES,
            (_, true) => ROUND_BYTES_OF_A_PART * parts.len(),
            _ => MAX_ROUND_BYTES,
        };
        let mut reader = Self {
            parts,
            contents: Contents {
                order,
                metadata,
                queue,
                round_bytes: 0,
                split: Vec::new(),
                warnings,
            },
            max_round_bytes,
            safe_ns: 0,
            at_end: false,
            progress: None,
            told_bytes: 0,
        };
        // Pipe mode and simpleperf keep metadata among the first records.
        reader.read_round();
        let Contents {
            metadata,
            queue,
            warnings,
            ..
        } = &mut reader.contents;
        if metadata.catalog.types().is_empty() {
            bail!(
                warnings
                    .pop_first()
                    .unwrap_or("it describes no events".into())
            );
        }
        if metadata.catalog.lacks_formats() {
            warnings.insert(same_boot::borrow_formats(&mut metadata.catalog, queue).into());
        }
        Ok(reader)
    }

    pub fn on_progress(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    pub fn metadata(&self) -> &Metadata {
        &self.contents.metadata
    }

    pub fn is_plain_file(&self) -> bool {
        self.parts[0].input.is_plain_file()
    }

    /// Reads on until [`Reader::pop`] has records to give. `false` at the end of the recording.
    /// Damage ends it early, with a warning.
    pub fn advance(&mut self) -> bool {
        while !self.contents.queue.has_released() && !self.at_end {
            self.read_round();
        }
        self.contents.queue.has_released()
    }

    /// The next record in time order, of those read so far.
    #[inline]
    pub fn pop(&mut self) -> Option<Record<'_>> {
        self.contents.queue.pop(&self.contents.metadata.catalog)
    }

    /// The time of the record that [`Reader::pop`] would give.
    pub fn next_time_ns(&self) -> Option<u64> {
        self.contents.queue.next_time_ns()
    }

    /// Hands every remaining record to `visit`.
    #[inline]
    pub fn try_for_each(&mut self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        while self.advance() {
            let Contents {
                queue, metadata, ..
            } = &mut self.contents;
            queue.pop_samples(
                &metadata.catalog,
                #[inline(always)]
                |sample| visit(Record::Sample(sample)),
            )?;
            self.pop().map(&mut visit).transpose()?;
        }
        Ok(())
    }

    /// Events that the kernel dropped during the recording, so far.
    pub fn lost(&self) -> u64 {
        self.contents.queue.lost()
    }

    /// What was wrong with the part that has been read.
    pub fn warnings(&self) -> Vec<String> {
        let queue = &self.contents.queue;
        let counted = [
            (
                queue.lost(),
                "events lost while recording (try a larger `perf record -m`)",
            ),
            (queue.malformed, "malformed records skipped"),
            (queue.late(), "samples out of time order"),
        ];
        let counted = counted.into_iter().filter(|&(count, _)| count > 0);
        let counted = counted.map(|(count, what)| format!("{what}: {count}"));
        self.contents
            .warnings
            .iter()
            .cloned()
            .chain(counted)
            .collect()
    }

    fn read_round(&mut self) {
        self.contents.queue.compact();
        self.contents.round_bytes = 0;
        while self.contents.round_bytes < self.max_round_bytes && !self.at_end {
            let Some(part) = self
                .parts
                .iter_mut()
                .filter(|part| !part.at_end)
                .min_by_key(|part| part.reached_ns)
            else {
                self.at_end = true;
                break;
            };
            let step = part.step(&mut self.contents);
            part.reached_ns = (self.contents.queue.take_last_ns()).unwrap_or(part.reached_ns);
            match step {
                Ok(Step::More) => {}
                Ok(Step::EndOfRound) => break,
                Ok(Step::End) => part.at_end = true,
                Err(error) => {
                    let position = part.input.position();
                    self.contents
                        .warnings
                        .insert(format!("reading stopped at byte {position}: {error:#}"));
                    part.at_end = true;
                }
            }
        }
        let queue = &mut self.contents.queue;
        queue.release(if self.at_end { u64::MAX } else { self.safe_ns });
        let unfinished = self.parts.iter().filter(|part| !part.at_end);
        let behind_ns = unfinished.map(|part| part.reached_ns).min();
        self.safe_ns = behind_ns
            .filter(|_| self.parts.len() > 1)
            .unwrap_or(queue.newest_ns());
        self.tell_progress();
    }

    fn tell_progress(&mut self) {
        let read_bytes: u64 = self.parts.iter().map(|part| part.input.position()).sum();
        if read_bytes.abs_diff(self.told_bytes) < PROGRESS_BYTES {
            return;
        }
        self.told_bytes = read_bytes;
        let sum = |(done, total), (more_done, more)| (done + more_done, total + more);
        if let Some(progress) = &mut self.progress
            && let Some((done, total)) = self
                .parts
                .iter()
                .filter_map(|part| part.input.progress())
                .reduce(sum)
        {
            progress(done, total);
        }
    }
}

/// The files `data.0`, `data.1` and so on.
fn parts_beside(data: &Path) -> Result<Vec<Part>> {
    let paths = (0..).map(|number| data.with_file_name(format!("data.{number}")));
    let paths: Vec<_> = paths
        .take_while(|path| path.is_file())
        .take(MAX_PARTS + 1)
        .collect();
    ensure!(
        !paths.is_empty(),
        "`perf record --threads` put its samples in files beside it: name their directory"
    );
    ensure!(
        paths.len() <= MAX_PARTS,
        "it has more than {MAX_PARTS} parts"
    );
    let open = |path: &Path| io::Result::Ok(Part::new(Input::new(File::open(path)?)?, None));
    (paths.iter())
        .map(|path| open(path).with_context(|| path.display().to_string()))
        .collect()
}
