//! Starts, watches and ends one worker process.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::host::task::Task;
use crate::sys::process::cpu_ns_of;

/// The hidden subcommand that a worker runs.
pub const COMMAND: &str = "worker";

/// With this many that were killed and can't end, no more are started.
const MAX_STUCK: usize = 64;

static CPU_NS: AtomicU64 = AtomicU64::new(0);
/// Those that were killed, and had not ended when they were last looked at.
static KILLED: Mutex<Vec<Child>> = Mutex::new(Vec::new());

/// The CPU time of every worker so far, in the jobs that are over.
pub fn cpu_ns() -> u64 {
    CPU_NS.load(Ordering::Relaxed)
}

/// Collects the workers that have ended since they were killed, and returns the pids of the rest.
pub fn reap() -> Vec<u32> {
    let mut killed = KILLED.lock().unwrap_or_else(PoisonError::into_inner);
    killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    killed.iter().map(Child::id).collect()
}

/// It is killed when this is dropped.
pub struct Process {
    /// `None` only as it is dropped.
    child: Option<Child>,
    pub pid: u32,
    pub channel: Channel,
    counted_cpu_ns: u64,
    /// When it was last looked at in its present job, and for how long it has been seen asleep.
    looked: Option<Instant>,
    asleep: Duration,
}

impl Process {
    pub fn start() -> io::Result<Self> {
        if reap().len() >= MAX_STUCK {
            return Err(io::Error::other(format!(
                "{MAX_STUCK} are stuck on hung file systems"
            )));
        }
        let (own, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        // One that outlives tracer must not keep a pipe open, and Ctrl-C is not for it.
        (command.arg0("tracer").arg(COMMAND).process_group(0))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // The hooks tell a worker from the user's command by the thread that starts it.
        let started = std::thread::Builder::new().spawn(move || command.spawn())?;
        let child = started.join().map_err(|_| io::ErrorKind::Other)??;
        Ok(Self {
            pid: child.id(),
            child: Some(child),
            channel: Channel::to_worker(own)?,
            counted_cpu_ns: 0,
            looked: None,
            asleep: Duration::ZERO,
        })
    }

    /// An estimate, from its state at each call, for the job that began at `started`.
    pub fn time_asleep_since(&mut self, started: Instant) -> Duration {
        /// A look speaks for no longer than this, since tracer itself may have been held up.
        const LONGEST_STEP: Duration = Duration::from_millis(50);
        let (now, pid) = (Instant::now(), self.pid.cast_signed());
        let passed = now - self.looked.replace(now).unwrap_or(started);
        if !Task::read(pid, pid).is_some_and(|task| task.is_runnable) {
            self.asleep += passed.min(LONGEST_STEP);
        }
        self.asleep
    }

    pub fn finish_job(&mut self) {
        (self.looked, self.asleep) = (None, Duration::ZERO);
        let now_ns = cpu_ns_of(self.pid).unwrap_or(self.counted_cpu_ns);
        let before_ns = std::mem::replace(&mut self.counted_cpu_ns, now_ns);
        CPU_NS.fetch_add(now_ns.saturating_sub(before_ns), Ordering::Relaxed);
    }

    /// Ends one that is idle. It has no file open, so it can be waited for.
    pub fn dismiss(mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            self.finish_job();
            let _ = child.kill();
            let mut killed = KILLED.lock().unwrap_or_else(PoisonError::into_inner);
            killed.push(child);
        }
    }
}
