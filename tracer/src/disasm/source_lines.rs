//! The text of source files, for `--source`.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_CACHED_BYTES: usize = 32 << 20;
const MAX_LINE_CHARS: usize = 500;

/// The line that an instruction was compiled from.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SourceLine {
    pub file: String,
    pub line: u32,
    /// `None` if the file isn't on this machine.
    pub text: Option<String>,
}

#[derive(Default)]
pub(super) struct SourceFiles {
    lines: HashMap<PathBuf, Vec<String>>,
    cached_bytes: usize,
}

impl SourceFiles {
    pub fn line(&mut self, path: &Path, line: u32) -> SourceLine {
        if self.cached_bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        let lines = self.lines.entry(path.into()).or_insert_with(|| {
            let is_sane = path
                .metadata()
                .is_ok_and(|file| file.is_file() && (1..=MAX_FILE_BYTES).contains(&file.len()));
            let bytes = is_sane
                .then(|| std::fs::read(path).ok())
                .flatten()
                .unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<String> = text
                .lines()
                .map(|line| line.trim().chars().take(MAX_LINE_CHARS).collect())
                .collect();
            self.cached_bytes += bytes.len() + size_of_val(&lines[..]);
            lines
        });
        let text = (line as usize)
            .checked_sub(1)
            .and_then(|index| lines.get(index))
            .cloned();
        SourceLine {
            file: path.display().to_string(),
            line,
            text,
        }
    }
}
