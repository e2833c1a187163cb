//! `-o` and `--format`, which mean the same in every command.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::Usage;
use crate::sink::destination::Destination;

/// The formats that one command can write. Each has `table` and `json`, and the extension of a
/// file names a format by its name or by an alias.
pub trait Format: ValueEnum + Copy + Send + Sync + 'static {
    const TABLE: Self;
    const JSON: Self;

    /// Whether it would garble a terminal.
    fn is_binary(self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TableOrJson {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
}

impl Format for TableOrJson {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

/// The formats of what is rows and columns by nature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Tabular {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Csv,
}

impl Format for Tabular {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

/// Extensions that promise a kind of file. JSON under one of them would be a trap.
const TYPED_EXTENSIONS: [&str; 8] = [
    "csv", "folded", "gz", "html", "perfetto", "pprof", "svg", "zst",
];

/// Where results go, and in what format.
#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct Out<F: Format> {
    /// Write to FILE, or to standard output for `-`. An earlier FILE is kept as FILE.old
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// [default: what FILE's extension names, table on a terminal, and json otherwise]
    #[arg(long, ignore_case = true)]
    pub format: Option<F>,
}

impl<F: Format> Out<F> {
    /// Whether the data takes standard output even from a command that tracer starts.
    pub fn claims_stdout(&self) -> bool {
        self.output.as_deref() == Some(Path::new("-"))
    }

    pub fn format(&self, has_command: bool) -> Result<F> {
        let format = self.chosen_format(has_command)?;
        let is_on_screen = match &self.output {
            None if has_command => true,
            Some(_) if !self.claims_stdout() => false,
            _ => io::stdout().is_terminal(),
        };
        if format.is_binary() && is_on_screen {
            bail!(Usage("that format is binary: give -o FILE".into()));
        }
        Ok(format)
    }

    fn chosen_format(&self, has_command: bool) -> Result<F> {
        if let Some(format) = self.format {
            return Ok(format);
        }
        let path = match &self.output {
            None if has_command => return Ok(F::TABLE),
            Some(path) if !self.claims_stdout() => path,
            _ if io::stdout().is_terminal() => return Ok(F::TABLE),
            _ => return Ok(F::JSON),
        };
        let extension = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        match F::from_str(&extension, true) {
            Ok(format) => Ok(format),
            Err(_) if !TYPED_EXTENSIONS.contains(&extension.as_str()) => Ok(F::JSON),
            Err(_) => Err(Usage(format!(
                "this command can't write a .{extension} file: choose another name, or give --format"
            ))
            .into()),
        }
    }

    /// Refuses an `-o` that names a file that is to be read.
    pub fn spare<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let real = |path: &PathBuf| path.canonicalize().ok().filter(|path| path.is_file());
        let output = self.output.as_ref().and_then(real);
        if output.is_some() && inputs.into_iter().any(|input| real(input) == output) {
            bail!(Usage("-o names the input: choose another file".into()));
        }
        Ok(())
    }

    /// Call this once nothing else can fail, since it moves an earlier file aside.
    pub fn open(&self, has_command: bool) -> Result<Destination> {
        match &self.output {
            Some(path) if !self.claims_stdout() => Destination::create(path),
            None if has_command => Destination::stderr(),
            _ => Destination::stdout(),
        }
    }
}
