//! What `tracer profile` costs a JVM that keeps two CPUs busy, and what it takes itself.

use std::process::Command;

use tracer_tests::Workload;

use crate::profile::{in_turns, steady_cost};
use crate::report::state;

fn busy(job: &str) -> Workload {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/bench/Busy.java");
    Workload::of(Command::new("java").arg(source).args(job.split(' ')))
}

pub fn slowdown() {
    let taken = in_turns(busy("gaps 1000"), |bare, traced| traced - bare);
    state(
        "`profile`, time taken from 2 busy Java threads, 100 frames deep",
        &taken,
        "",
    );
}

pub fn own_cost() {
    steady_cost("javac on 2 threads", busy(&format!("compile {}", i32::MAX)));
}
