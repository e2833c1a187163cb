//! What tracer says of itself: shell completions, man pages and the schema of a dump.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::dump;
use crate::sink::destination::Destination;

const EPILOGUE: &str = "\
The exit status is 0, 1 for a failure, 2 for wrong usage, or that of a command that tracer started.

tracer.service runs `tracer run --dir /var/lib/tracer`, with more flags from TRACER_FLAGS in /etc/default/tracer.

The manual, with examples, is in share/doc/tracer under /usr or /usr/local. Start with docs/symptoms.md.";

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tracer", &mut script);
    Ok(Destination::stdout()?.write_all(&script)?)
}

pub fn man_pages(command: Command, directory: &Path) -> Result<()> {
    let command = command.after_long_help(EPILOGUE);
    clap_mangen::generate_to(
        command.mut_subcommands(|one| one.after_long_help(EPILOGUE)),
        directory,
    )
    .with_context(|| format!("can't write to {}", directory.display()))
}

pub fn schema() -> Result<()> {
    let text = serde_json::to_string_pretty(&dump::schema())?;
    Ok(writeln!(Destination::stdout()?, "{text}")?)
}
