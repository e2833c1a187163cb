//! Jobs in which one thread waits for another.

use std::io::{Read, Write, pipe};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Barrier, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, thread};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::{Value, json};

use crate::cpu::spin_for;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Ask a process, which asks the next, and so on. The last one takes `ms` to answer
    Tiers {
        link: Link,
        /// How many processes there are behind this one
        behind: usize,
        ms: u64,
        /// The last one runs for that time, and doesn't sleep
        #[arg(long)]
        busy: bool,
    },
    /// Have threads queue for a mutex, whose holder sleeps
    Convoy { threads: usize, ms: u64 },
    /// Have threads each take a mutex, and then want the next one's
    Cycle {
        threads: usize,
        /// With a timeout, so that the waits can end
        #[arg(long)]
        timed: bool,
    },
    /// Wait for the lock of a file that a child holds while it sleeps
    Flock { file: PathBuf, ms: u64 },
    /// Send a byte to an address, and wait for one back
    Ask { address: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Link {
    Tcp,
    Unix,
    Pipe,
    Signal,
    Child,
}

/// The next tier, and the name of what leads to it.
struct Next {
    pid: i32,
    name: Value,
    ends: Option<(fs::File, fs::File)>,
}

impl Job {
    pub fn run(&self) -> Value {
        let start = Instant::now();
        match *self {
            Self::Tiers {
                link: Link::Child,
                behind,
                ms,
                ..
            } => match behind {
                0 => take_time(ms, false),
                _ => {
                    let mut child = Command::new(std::env::current_exe().unwrap());
                    child.args(["tiers", "child", &(behind - 1).to_string(), &ms.to_string()]);
                    assert!(child.status().unwrap().success());
                }
            },
            Self::Tiers {
                link,
                behind,
                ms,
                busy,
            } => {
                static NEXT: OnceLock<Next> = OnceLock::new();
                let next = NEXT.get_or_init(|| Next::start(link, behind, &|| take_time(ms, busy)));
                next.ask();
                return json!({"ns": start.elapsed().as_nanos() as u64, "next": next.pid, "on": next.name});
            }
            Self::Convoy { threads, ms } => convoy(threads, ms),
            Self::Cycle { threads, timed } => return deadlock(threads, timed),
            Self::Flock { ref file, ms } => flock(file, ms),
            Self::Ask { ref address } => {
                let mut stream = TcpStream::connect(address).unwrap();
                stream.write_all(&[0]).unwrap();
                stream.read_exact(&mut [0]).unwrap();
            }
        }
        json!({"ns": start.elapsed().as_nanos() as u64})
    }
}

#[inline(never)]
fn take_time(ms: u64, is_busy: bool) {
    match is_busy {
        true => spin_for(Duration::from_millis(ms)),
        false => thread::sleep(Duration::from_millis(ms)),
    }
    std::hint::black_box(ms);
}

/// Runs `work` in a child with a name of its own, and returns its pid.
fn fork(name: &str, work: impl FnOnce()) -> i32 {
    // SAFETY: this process has one thread.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        rustix::thread::set_name(&std::ffi::CString::new(name).unwrap()).unwrap();
        work();
        std::process::exit(0);
    }
    pid
}

fn both_ways(socket: impl Into<OwnedFd>) -> (fs::File, fs::File) {
    let socket = fs::File::from(socket.into());
    (socket.try_clone().unwrap(), socket)
}

/// A request is `SIGUSR1`, and a reply `SIGUSR2`.
fn await_signal(signal: i32) {
    // SAFETY: an empty set is all zeros, and each pointer is to it or null.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::sigwaitinfo(&set, ptr::null_mut());
    }
}

fn send_signal(pid: i32, signal: Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}

impl Next {
    fn start(link: Link, behind: usize, last: &dyn Fn()) -> Self {
        let (name, ends, theirs) = match link {
            Link::Tcp => {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let address = listener.local_addr().unwrap();
                let own = both_ways(TcpStream::connect(address).unwrap());
                (
                    json!(address),
                    Some(own),
                    Some(both_ways(listener.accept().unwrap().0)),
                )
            }
            Link::Unix => {
                let directory = tempfile::tempdir().unwrap();
                let path = directory.path().join("socket");
                let listener = UnixListener::bind(&path).unwrap();
                let own = both_ways(UnixStream::connect(&path).unwrap());
                (
                    json!(path),
                    Some(own),
                    Some(both_ways(listener.accept().unwrap().0)),
                )
            }
            Link::Pipe => {
                let file = |end: OwnedFd| fs::File::from(end);
                let [requests, replies] = [(); 2].map(|()| pipe().unwrap());
                let inode = rustix::fs::fstat(&replies.0).unwrap().st_ino;
                let own = (file(replies.0.into()), file(requests.1.into()));
                let theirs = (file(requests.0.into()), file(replies.1.into()));
                (json!(format!("pipe:[{inode}]")), Some(own), Some(theirs))
            }
            Link::Signal | Link::Child => {
                // SAFETY: as in `await_signal`.
                unsafe {
                    let mut set = mem::zeroed();
                    libc::sigaddset(&mut set, libc::SIGUSR1);
                    libc::sigaddset(&mut set, libc::SIGUSR2);
                    libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
                }
                (Value::Null, None, None)
            }
        };
        let asker = std::process::id().cast_signed();
        let pid = fork(&format!("tier{behind}"), || {
            let next = (behind > 1).then(|| Self::start(link, behind - 1, last));
            loop {
                match &theirs {
                    Some((from, _)) if (&*from).read_exact(&mut [0]).is_err() => return,
                    Some(_) => {}
                    None => await_signal(libc::SIGUSR1),
                }
                next.as_ref().map_or_else(last, Self::ask);
                match &theirs {
                    Some((_, to)) => (&*to).write_all(&[0]).unwrap(),
                    None => send_signal(asker, Signal::USR2),
                }
            }
        });
        Self { pid, name, ends }
    }

    #[inline(never)]
    fn ask(&self) {
        match &self.ends {
            Some((from, to)) => {
                (&*to).write_all(&[0]).unwrap();
                (&*from).read_exact(&mut [0]).unwrap();
            }
            None => {
                send_signal(self.pid, Signal::USR1);
                await_signal(libc::SIGUSR2);
            }
        }
        std::hint::black_box(self);
    }
}

fn convoy(threads: usize, ms: u64) {
    let lock = Mutex::new(());
    thread::scope(|scope| {
        let held = lock.lock().unwrap();
        for _ in 0..threads {
            let waiter = thread::Builder::new().name("waiter".into());
            waiter.spawn_scoped(scope, || drop(lock.lock())).unwrap();
        }
        take_time(ms, false);
        drop(held);
    });
}

/// Returns the tids, each of which waits for the next.
fn deadlock(threads: usize, is_timed: bool) -> Value {
    let locks = vec![libc::PTHREAD_MUTEX_INITIALIZER; threads]
        .leak()
        .as_mut_ptr() as usize;
    let all_hold: &Barrier = Box::leak(Box::new(Barrier::new(threads + 1)));
    let start = |at: usize| {
        let (tell, told) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let lock = |at: usize| (locks as *mut libc::pthread_mutex_t).wrapping_add(at % threads);
            let never = libc::timespec {
                tv_sec: i32::MAX.into(),
                tv_nsec: 0,
            };
            tell.send(rustix::thread::gettid().as_raw_nonzero().get())
                .unwrap();
            // SAFETY: the locks are initialised, and are never freed.
            unsafe {
                libc::pthread_mutex_lock(lock(at));
                all_hold.wait();
                match is_timed {
                    true => libc::pthread_mutex_timedlock(lock(at + 1), &never),
                    false => libc::pthread_mutex_lock(lock(at + 1)),
                }
            }
        });
        told.recv().unwrap()
    };
    let tids = (0..threads).map(start).collect();
    all_hold.wait();
    tids
}

fn flock(path: &std::path::Path, ms: u64) {
    let (mut from, mut to) = pipe().unwrap();
    let holder = fork("holder", || {
        let file = fs::File::create(path).unwrap();
        file.lock().unwrap();
        to.write_all(&[0]).unwrap();
        take_time(ms, false);
    });
    from.read_exact(&mut [0]).unwrap();
    fs::File::open(path).unwrap().lock().unwrap();
    let holder = rustix::process::Pid::from_raw(holder);
    rustix::process::waitpid(holder, rustix::process::WaitOptions::empty()).unwrap();
}
