//! Prints context switches: for one second as root, or those of the `perf.data` file that is named.

use std::time::Duration;

use tracer::tracepoint::{Error, Options, Record, Stream};

fn main() -> Result<(), Error> {
    let stream = match std::env::args_os().nth(1) {
        Some(path) => Stream::read(path)?,
        None => Options::new("sched:sched_switch")
            .duration(Duration::from_secs(1))
            .open()?,
    };
    for record in stream {
        match record? {
            Record::Event(event) if event.name() == "sched:sched_switch" => {
                let [prev, state, next] =
                    ["prev_comm", "prev_state", "next_comm"].map(|name| event.field(name));
                if let (Some(cpu), Some(prev), Some(state), Some(next)) =
                    (event.cpu(), prev, state, next)
                {
                    println!("CPU {cpu}: {prev} ({state}) ==> {next}");
                }
            }
            Record::Lost(lost) => eprintln!("lost {} events", lost.count),
            _ => {}
        }
    }
    Ok(())
}
