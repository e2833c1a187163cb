//! Jobs for counters.

use std::thread;

use serde_json::Value;
use tracer_tests::countable::{retire, touch_pages};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Take this many page faults
    Touch { pages: usize },
    /// Take this many page faults in a new thread
    TouchInThread { pages: usize },
    /// Retire this many instructions
    Retire { instructions: u64 },
}

impl Job {
    pub fn run(&self) -> Value {
        match *self {
            Self::Touch { pages } => touch_pages(pages),
            Self::TouchInThread { pages } => {
                thread::spawn(move || touch_pages(pages)).join().unwrap()
            }
            Self::Retire { instructions } => retire(instructions),
        }
        Value::Null
    }
}
