//! `cargo xtask`: builds, tests, measures and installs tracer.

mod ebpf;
mod shell;
mod toolchain;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the eBPF object that the binary embeds
    BuildEbpf {
        /// Fail if the committed object is stale, and leave it alone
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    match Task::parse() {
        Task::BuildEbpf { check } => ebpf::build(check),
    }
}
