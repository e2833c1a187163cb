//! The cost of one `Counters::read`, beside a bare `read(2)` of the very same descriptor.

use std::fs;
use std::hint::black_box;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};
use tracer::counter::Counters;

const ROUNDS: usize = 201;
const READS: u32 = 10_000;

fn main() {
    for events in [
        "page-faults",
        "task-clock",
        "{task-clock,page-faults,cs}",
        "cycles",
    ] {
        let mut counters = Counters::open(events).unwrap();
        counters.start().unwrap();
        if let Some(reason) = counters
            .read()
            .unwrap()
            .iter()
            .find_map(|count| count.value().err())
        {
            println!("{events}: not measured, since {reason}");
            continue;
        }
        let (leader, mut buffer) = (first_counter_descriptor(), [0u64; 8]);
        let mut round = || {
            let library = cpu_ns_per_call(|| _ = black_box(counters.read().unwrap()));
            let bare = cpu_ns_per_call(|| {
                // SAFETY: the length is the buffer's.
                let length =
                    unsafe { libc::read(leader, buffer.as_mut_ptr().cast(), size_of_val(&buffer)) };
                assert!(length > 0);
            });
            [library, bare, library / bare]
        };
        let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
        let [library, bare, ratio] = [0, 1, 2].map(|figure| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[figure]).collect();
            *figures.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
        });
        println!(
            "{events}: library {library:.0} ns, read(2) {bare:.0} ns, ratio {ratio:.3} (target: at most 1.1)"
        );
    }
}

fn cpu_ns_per_call(mut call: impl FnMut()) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    (0..READS).for_each(|_| call());
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    (spent.tv_sec as f64 * 1e9 + spent.tv_nsec as f64) / f64::from(READS)
}

fn first_counter_descriptor() -> i32 {
    let is_counter = |fd: &i32| {
        fs::read_link(format!("/proc/self/fd/{fd}"))
            .is_ok_and(|link| link == Path::new("anon_inode:[perf_event]"))
    };
    (0..1024).find(is_counter).unwrap()
}
