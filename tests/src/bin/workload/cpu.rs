//! Jobs that use a CPU.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Spin for ever
    Spin {
        #[arg(default_value_t = 1)]
        threads: usize,
    },
    /// Spin as a real-time thread, for a time on the clock
    SpinRealTime { ms: u64 },
    /// Spin until this much CPU time is used
    Burn { ms: u64 },
    /// Work for 5 ms and sleep for 5 ms, again and again
    Duty { cycles: u32 },
    /// Work a little at uneven times, for ever, as a server does
    Serve,
    /// Have a pool of threads answer requests of 2 ms that come at random, using this share of a CPU
    Pool { percent: u64 },
    /// Move from one CPU to the other, again and again
    Migrate { moves: usize, cpus: Vec<usize> },
}

impl Job {
    pub fn run(&self) -> Value {
        match *self {
            Self::Spin { threads } => {
                for _ in 1..threads {
                    thread::spawn(|| spin_for(Duration::MAX));
                }
                spin_for(Duration::MAX);
            }
            Self::SpinRealTime { ms } => {
                set_policy(libc::SCHED_FIFO, 1);
                spin_for(Duration::from_millis(ms));
                set_policy(libc::SCHED_OTHER, 0);
            }
            Self::Burn { ms } => {
                let until_ns = cpu_ns() + ms * 1_000_000;
                while cpu_ns() < until_ns {}
            }
            Self::Serve => loop {
                let chance = RandomState::new().hash_one(());
                spin_for(Duration::from_micros(chance % 2000));
                thread::sleep(Duration::from_micros((chance >> 32) % 200_000));
            },
            Self::Pool { percent } => pool(percent),
            Self::Duty { cycles } => return duty(cycles),
            Self::Migrate { moves, ref cpus } => {
                cpus.iter().copied().cycle().take(moves).for_each(pin)
            }
        }
        json!({"cpu_ns": cpu_ns()})
    }
}

pub fn pin(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
}

pub fn set_policy(policy: i32, sched_priority: i32) {
    // SAFETY: the parameter outlives the call.
    let result =
        unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) };
    assert_eq!(result, 0);
}

fn cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn spin_for(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

fn pool(percent: u64) {
    const WORK_US: u64 = 2000;
    let (requests, queue) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for queue in vec![queue; 8] {
        let next = move || queue.lock().unwrap().recv();
        thread::spawn(move || {
            while next() == Ok(()) {
                let until_ns = cpu_ns() + WORK_US * 1000;
                while cpu_ns() < until_ns {}
            }
        });
    }
    while requests.send(()).is_ok() {
        let chance = RandomState::new().hash_one(());
        thread::sleep(Duration::from_micros(
            chance % (2 * WORK_US * 100 / percent),
        ));
    }
}

fn duty(cycles: u32) -> Value {
    let slice = Duration::from_millis(5);
    let (start, start_cpu_ns) = (Instant::now(), cpu_ns());
    let mut asleep = Duration::ZERO;
    for _ in 0..cycles {
        spin_for(slice);
        let before = Instant::now();
        thread::sleep(slice);
        asleep += before.elapsed();
    }
    json!({
        "cpu_ns": cpu_ns() - start_cpu_ns,
        "work_ns": (start.elapsed() - asleep).as_nanos() as u64,
        "sleep_ns": asleep.as_nanos() as u64,
    })
}
