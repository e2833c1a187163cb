//! Sums `sched_stat_runtime` per pid: for one second as root, or over the `perf.data` file that is named.

use std::collections::BTreeMap;
use std::time::Duration;

use tracer::tracepoint::{Error, Options, Record, Stream};

const RUNTIME: &str = "sched:sched_stat_runtime";

fn main() -> Result<(), Error> {
    let stream = match std::env::args_os().nth(1) {
        Some(path) => Stream::read(path)?,
        None => Options::new(RUNTIME)
            .duration(Duration::from_secs(1))
            .open()?,
    };
    let mut totals = BTreeMap::<u64, u64>::new();
    for record in stream {
        match record? {
            Record::Event(event) if event.name() == RUNTIME => {
                let number = |name| event.field(name)?.as_u64();
                if let (Some(pid), Some(runtime_ns)) = (number("pid"), number("runtime")) {
                    *totals.entry(pid).or_default() += runtime_ns;
                }
            }
            Record::Lost(lost) => eprintln!("lost {} events", lost.count),
            _ => {}
        }
    }
    for (pid, total_ns) in totals {
        println!("{pid:>7} {total_ns:>14} ns");
    }
    Ok(())
}
