//! What `tracer profile` costs a busy Node process, and what it takes itself.

use std::process::Command;

use tracer_tests::Workload;
use tracer_tests::tools::typescript_library;

use crate::profile::{in_turns, steady_cost};
use crate::report::state;

fn busy(job: &str) -> Workload {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/bench/busy.js");
    let mut node = Command::new("node");
    Workload::of(
        node.arg(source)
            .args(job.split(' '))
            .arg(typescript_library()),
    )
}

pub fn slowdown() {
    let taken = in_turns(busy("gaps 1000"), |bare, traced| traced - bare);
    state(
        "`profile`, time taken from a busy JavaScript thread, 100 frames deep",
        &taken,
        "",
    );
}

pub fn own_cost() {
    steady_cost(
        "the TypeScript compiler",
        busy(&format!("compile {}", u32::MAX)),
    );
}
