//! Jobs that wait.

use std::fs::OpenOptions;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use io_uring::IoUring;
use io_uring::opcode::PollAdd;
use io_uring::types::Fd;
use serde_json::{Value, json};

use crate::cpu::{set_policy, spin_for};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Sleep for a time
    Sleep { ms: u64 },
    /// Wait in io_uring for a client that never comes
    IdleUring,
    /// Write a block with direct I/O, again and again
    DirectIo { ms: u64, file: PathBuf },
    /// Write a block and fsync it, again and again
    Fsync { ms: u64, file: PathBuf },
    /// Pass a byte round a ring of threads. Each hand-off is one wakeup and one switch
    Ring { threads: usize, laps: usize },
    /// Keep a ring going for good, at so many switches a second
    PacedRing { threads: usize, rate: u32 },
    /// Sleep once at each of this many stack depths
    Ladder { steps: usize },
    /// Keep a ring, a spinner and a short sleeper going at once. Their threads live on
    Mixed { ms: u64 },
}

impl Job {
    pub fn run(&self) -> Value {
        let start = Instant::now();
        let repeat_for = move |ms: u64, step: &dyn Fn()| {
            while start.elapsed() < Duration::from_millis(ms) {
                step();
            }
        };
        match *self {
            Self::Sleep { ms } => thread::sleep(Duration::from_millis(ms)),
            Self::IdleUring => idle_uring(),
            Self::DirectIo { ms, ref file } => {
                #[repr(align(4096))]
                struct Block([u8; 4096]);
                let mut options = OpenOptions::new();
                options
                    .write(true)
                    .create(true)
                    .custom_flags(libc::O_DIRECT);
                let (file, block) = (options.open(file).unwrap(), Block([1; 4096]));
                repeat_for(ms, &|| file.write_all_at(&block.0, 0).unwrap());
            }
            Self::Fsync { ms, ref file } => {
                let (file, block) = (std::fs::File::create(file).unwrap(), [1; 4096]);
                repeat_for(ms, &|| {
                    file.write_all_at(&block, 0)
                        .and_then(|()| file.sync_all())
                        .unwrap()
                });
            }
            Self::Ring { threads, laps } => {
                // A wakeup doesn't preempt under this policy, so it causes no switch of its own.
                set_policy(libc::SCHED_BATCH, 0);
                let ring = ring(threads);
                let start = Instant::now();
                (0..laps).for_each(|_| lap(ring));
                return json!({"ns": start.elapsed().as_nanos() as u64});
            }
            Self::PacedRing { threads, rate } => {
                set_policy(libc::SCHED_BATCH, 0);
                let (ring, each_lap) = (ring(threads), Duration::from_secs(threads as u64) / rate);
                let batch = (rate / threads as u32 / 20).clamp(1, 100);
                for laps in (batch..).step_by(batch as usize) {
                    (0..batch).for_each(|_| lap(ring));
                    thread::sleep((each_lap * laps).saturating_sub(start.elapsed()));
                }
            }
            Self::Ladder { steps } => {
                set_policy(libc::SCHED_BATCH, 0);
                let climber = thread::Builder::new().stack_size(steps * 256);
                climber.spawn(move || climb(steps)).unwrap().join().unwrap();
            }
            Self::Mixed { ms } => {
                let steps: [fn(); 2] = [
                    || spin_for(Duration::from_millis(1)),
                    || thread::sleep(Duration::from_micros(300)),
                ];
                for step in steps {
                    thread::spawn(move || {
                        repeat_for(ms, &step);
                        sleep_for_ever();
                    });
                }
                repeat_for(ms, &|| lap(ring(3)));
            }
        }
        json!({"ns": start.elapsed().as_nanos() as u64})
    }
}

#[inline(never)]
fn climb(steps: usize) {
    if steps > 0 {
        lap(ring(2));
        climb(steps - 1);
    }
    std::hint::black_box(&steps);
}

fn idle_uring() {
    let (from, _to) = pipe().unwrap();
    let mut ring = IoUring::new(2).unwrap();
    let poll = PollAdd::new(Fd(from.as_raw_fd()), libc::POLLIN as u32);
    // SAFETY: the request refers to no memory, and the pipe outlives it.
    unsafe { ring.submission().push(&poll.build()) }.unwrap();
    loop {
        let _ = ring.submit_and_wait(1);
    }
}

fn small_thread(work: impl FnOnce() + Send + 'static) {
    thread::Builder::new()
        .stack_size(64 << 10)
        .spawn(work)
        .unwrap();
}

fn sleep_for_ever() {
    loop {
        thread::park();
    }
}

pub fn start_sleepers(count: usize) {
    (0..count).for_each(|_| small_thread(sleep_for_ever));
}

/// The two ends of this process's ring, which the first call starts.
fn ring(threads: usize) -> &'static (PipeReader, PipeWriter) {
    static RING: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();
    RING.get_or_init(|| {
        let mut limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current = limit.maximum;
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let (mut last, first) = pipe().unwrap();
        for _ in 1..threads {
            let (next, mut to) = pipe().unwrap();
            let mut from = std::mem::replace(&mut last, next);
            small_thread(move || {
                while from
                    .read_exact(&mut [0])
                    .and_then(|()| to.write_all(&[0]))
                    .is_ok()
                {}
            });
        }
        (last, first)
    })
}

fn lap((from, to): &(PipeReader, PipeWriter)) {
    (&*to).write_all(&[0]).unwrap();
    (&*from).read_exact(&mut [0]).unwrap();
}
