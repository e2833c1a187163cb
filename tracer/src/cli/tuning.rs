//! The flags of the kernel side.

use clap::{Args, value_parser};

use crate::host::cpus::CpuList;
use crate::source::live::Options;

/// Settings of the kernel side.
#[derive(Args, Debug)]
#[command(next_help_heading = "Kernel side")]
pub struct Tuning {
    /// Room for this many threads, at 0.9 to 1.6 kB of kernel memory each [default: as many as fit in a 128th of the memory, up to 40,000]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(16..=4_194_304))]
    max_threads: Option<u32>,
    /// Don't interrupt these CPUs at each interval. A thread that never switches there gets no cpu_ns
    #[arg(long, value_name = "LIST")]
    spare_cpus: Option<CpuList>,
    /// Show the kernel side's log messages, and each interval that --dir has stored
    #[arg(short, long)]
    pub verbose: bool,
}

impl Tuning {
    pub fn options(&self) -> Options {
        if self.verbose && log::set_logger(&KernelLog).is_ok() {
            log::set_max_level(log::LevelFilter::Debug);
        }
        Options {
            max_threads: self.max_threads,
            spared_cpus: self.spare_cpus.clone().unwrap_or_default().0,
            verbose: self.verbose,
            ..Options::default()
        }
    }
}

struct KernelLog;

impl log::Log for KernelLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("tracer_ebpf")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            crate::text::say(format_args!("kernel: {}", record.args()));
        }
    }

    fn flush(&self) {}
}
