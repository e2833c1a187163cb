//! Counts two ways of summing one matrix: `cargo run --release --example count [EVENTS]`.

use std::hint::black_box;

use tracer::counter::{Counters, Error};

const SIDE: usize = 2048;

fn main() -> Result<(), Error> {
    let events = std::env::args().nth(1);
    let mut counters = Counters::open(
        events
            .as_deref()
            .unwrap_or("task-clock,{cycles,instructions},cache-misses"),
    )?;
    let matrix = black_box(vec![1u64; SIDE * SIDE]);

    for (order, outer_step, inner_step) in [("rows", SIDE, 1), ("columns", 1, SIDE)] {
        counters.reset()?;
        counters.start()?;
        for outer in 0..SIDE {
            let cells = (0..SIDE).map(|inner| matrix[outer * outer_step + inner * inner_step]);
            black_box(cells.sum::<u64>());
        }
        counters.stop()?;
        println!("By {order}\n{}\n", counters.read()?);
    }
    Ok(())
}
