//! Jobs that run and sleep under known stacks.

use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use serde_json::{Value, json};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Sleep under this many frames
    Deep { frames: u32, ms: u64 },
    /// Nap very briefly and very often from two callers, and once for long from a third
    Naps { rounds: u32 },
    /// Spend 1/2 and 1/6 of the time in two functions, and 1/3 asleep
    Trio { rounds: u32 },
    /// Sleep in the handler of a signal
    Handler,
    /// Have two threads work under a deep stack, and report how long that took
    Crunch { rounds: u64 },
    /// Have two threads watch the clock, and report the share of the time in which they were kept from it
    Gaps { ms: u64 },
    /// Have two threads each hold the lock that the other wants
    Deadlock,
    /// Sleep under generated code that is named in a perf map. It must be pid 1 of its own namespaces
    Jit,
}

impl Job {
    pub fn run(&self) -> Value {
        match *self {
            Self::Deep { frames, ms } => descend(frames, ms),
            Self::Naps { rounds } => {
                let mut ns = [0; 2];
                for _ in 0..rounds {
                    ns[0] += short_caller();
                    ns[1] += longer_caller();
                }
                descend(0, 200);
                return json!({"short_ns": ns[0], "longer_ns": ns[1]});
            }
            Self::Trio { rounds } => {
                let round = |_| [heavy(), light(), nap(200_000)];
                let rounds: Vec<_> = (0..rounds).map(round).collect();
                return json!([0, 1, 2].map(|part| rounds.iter().map(|ns| ns[part]).sum::<u64>()));
            }
            Self::Handler => interrupted(),
            Self::Crunch { rounds } => {
                let start = Instant::now();
                thread::scope(|scope| {
                    scope.spawn(|| crunch(30, rounds));
                    crunch(30, rounds);
                });
                return json!(start.elapsed().as_nanos() as u64);
            }
            Self::Gaps { ms } => {
                let other = thread::spawn(move || share_in_gaps(ms));
                return json!((share_in_gaps(ms) + other.join().unwrap()) / 2.0);
            }
            Self::Deadlock => return deadlock(),
            Self::Jit => run_generated_code(),
        }
        Value::Null
    }
}

#[inline(never)]
fn nap(us: u64) -> u64 {
    let start = Instant::now();
    thread::sleep(Duration::from_micros(us));
    start.elapsed().as_nanos() as u64
}

#[inline(never)]
fn short_caller() -> u64 {
    black_box(nap(300))
}

#[inline(never)]
fn longer_caller() -> u64 {
    black_box(nap(1500))
}

#[inline(never)]
fn descend(frames: u32, ms: u64) {
    let mut room = [0_u8; 200];
    match frames {
        0 => drop(nap(ms * 1000)),
        _ => descend(frames - 1, ms),
    }
    black_box(&mut room);
}

#[inline(never)]
fn churn(ms: u64) -> u64 {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(ms) {
        crunch(0, 10);
    }
    start.elapsed().as_nanos() as u64
}

#[inline(never)]
fn heavy() -> u64 {
    black_box(churn(300))
}

#[inline(never)]
fn light() -> u64 {
    black_box(churn(100))
}

#[inline(never)]
fn crunch(frames: u32, rounds: u64) {
    let mut room = [0_u64; 25];
    match frames {
        0 => (0..rounds * 1000).for_each(|i| room[0] = black_box(room[0].wrapping_mul(31) ^ i)),
        _ => crunch(frames - 1, rounds),
    }
    black_box(&mut room);
}

fn share_in_gaps(ms: u64) -> f64 {
    let (start, length) = (Instant::now(), Duration::from_millis(ms));
    let (mut last, mut gaps) = (Duration::ZERO, Duration::ZERO);
    while last < length {
        let now = start.elapsed();
        if now - last > Duration::from_micros(1) {
            gaps += now - last;
        }
        last = now;
    }
    gaps.div_duration_f64(last)
}

#[inline(never)]
fn interrupted() {
    extern "C" fn handler(_: libc::c_int) {
        black_box(nap(300_000));
    }
    // SAFETY: the handler only sleeps.
    unsafe {
        libc::signal(libc::SIGUSR1, handler as *const () as libc::sighandler_t);
        black_box(libc::raise(libc::SIGUSR1));
    }
}

fn deadlock() -> Value {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static BOTH_HOLD: Barrier = Barrier::new(3);
    #[inline(never)]
    fn take_both(first: usize) {
        let _first = LOCKS[first].lock();
        BOTH_HOLD.wait();
        let _second = LOCKS[1 - first].lock();
    }
    thread::spawn(|| take_both(0));
    thread::spawn(|| take_both(1));
    BOTH_HOLD.wait();
    json!(LOCKS.each_ref().map(|lock| format!("{lock:p}")))
}

fn run_generated_code() {
    // Each sets up a frame, calls its argument and returns.
    let code: &[u32] = match cfg!(target_arch = "x86_64") {
        true => &[0xe589_4855, 0xc35d_d7ff],
        false => &[
            0xa9bf_7bfd,
            0x9100_03fd,
            0xd63f_0000,
            0xa8c1_7bfd,
            0xd65f_03c0,
        ],
    };
    extern "C" fn callee() {
        // The map goes with this process, and in a guest the reader takes seconds to get to it.
        nap(if tracer_tests::is_guest() {
            6_000_000
        } else {
            500_000
        });
    }
    assert_eq!(std::process::id(), 1);
    rustix::mount::mount(
        "none",
        "/tmp",
        "tmpfs",
        rustix::mount::MountFlags::empty(),
        None,
    )
    .unwrap();
    let all = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
    // SAFETY: the page is new, has room for the code, and then holds a function of this type.
    unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), 4096, all, MapFlags::PRIVATE).unwrap();
        page.cast::<u32>().copy_from(code.as_ptr(), code.len());
        std::fs::write(
            "/tmp/perf-1.map",
            format!("{page:p} 20 generated <&> ;code\n"),
        )
        .unwrap();
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(extern "C" fn())>(page)(callee);
    }
}
