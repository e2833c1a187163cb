//! tracer's side: gives each job to a worker, and decides how long to wait for it.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::backoff::{Backoff, Subject};
use super::process::Process;
use super::serve::{self, Job};
use crate::host::memory;
use crate::text::units::{bytes, duration};

/// How often a worker that has not answered is looked at.
const CHECK: Duration = Duration::from_millis(10);
/// One may be naming frames while the other serves the samples.
const IDLE_WORKERS: usize = 2;

/// Why a job has no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("a file system or memory that it needs doesn't answer")]
    Stalled,
    #[error("reading it takes over {}", duration(.0.as_nanos() as u64))]
    TooSlow(Duration),
    #[error("reading it takes over {} of memory, or it is damaged", bytes(*.0))]
    Ended(u64),
    #[error("no process could be started to read it: {0}")]
    NoWorker(String),
}

impl Fault {
    /// Whether the same job may succeed later.
    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::Ended(_))
    }
}

/// How long a job may take: asleep in all, and from its start to its end.
#[derive(Clone, Copy, Debug)]
struct Patience {
    asleep: Duration,
    whole: Duration,
}

impl Patience {
    const fn of_millis(asleep: u64, whole: u64) -> Self {
        Self {
            asleep: Duration::from_millis(asleep),
            whole: Duration::from_millis(whole),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For a job that its caller waits for, and for one that goes on beside its caller.
    waited: Patience,
    background: Patience,
    memory_bytes: u64,
}

impl Limits {
    /// For a mode that stays on, and has an interval to keep.
    pub const STANDING: Self = Self {
        waited: Patience::of_millis(100, 1000),
        background: Patience::of_millis(1000, 60_000),
        memory_bytes: 256 << 20,
    };
    /// For a command that has a ring of samples to keep up with, and a user who waits for its answer.
    pub const LIVE: Self = Self {
        waited: Patience::of_millis(500, 10_000),
        background: Patience::of_millis(3000, 60_000),
        memory_bytes: 2 << 30,
    };
    pub const RECORDED: Self = Self {
        waited: Patience::of_millis(5000, 60_000),
        background: Patience::of_millis(5000, 60_000),
        ..Self::LIVE
    };
}

pub struct Workers {
    limits: Limits,
    idle: RefCell<Vec<Process>>,
    backoff: RefCell<Backoff>,
}

/// A job that has been started. Dropping it ends its worker.
pub struct Ticket<Reply> {
    worker: Process,
    subject: Subject,
    started: Instant,
    patience: Patience,
    memory_bytes: u64,
    reply: PhantomData<Reply>,
}

pub enum Progress<Reply> {
    Done(Result<Reply, Fault>),
    Running(Ticket<Reply>),
}

impl Workers {
    /// It starts one, so that the first job is quick.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            idle: Vec::from_iter(Process::start()).into(),
            backoff: RefCell::default(),
        }
    }

    /// What a job may use now. It leaves as much again for the rest of tracer, and for whoever shares its cgroup.
    pub fn memory_bytes(&self) -> u64 {
        let free = memory::headroom().into_iter().chain(memory::available());
        free.fold(self.limits.memory_bytes, |least, free| least.min(free / 2))
    }

    /// Has a job done whose need of memory is small and known.
    pub fn run<J: Job>(&self, subject: Subject, job: &J) -> Result<J::Reply, Fault> {
        self.run_within(self.limits.memory_bytes, subject, job)
    }

    pub fn run_within<J: Job>(
        &self,
        memory_bytes: u64,
        subject: Subject,
        job: &J,
    ) -> Result<J::Reply, Fault> {
        self.finish(self.send(subject, job, self.limits.waited, memory_bytes)?)
    }

    /// The first half of [`Self::run`], for a caller that has something to do before it waits.
    pub(super) fn begin<J: Job>(
        &self,
        subject: Subject,
        job: &J,
    ) -> Result<Ticket<J::Reply>, Fault> {
        self.send(subject, job, self.limits.waited, self.limits.memory_bytes)
    }

    pub(super) fn finish<R: DeserializeOwned>(&self, mut ticket: Ticket<R>) -> Result<R, Fault> {
        loop {
            let until = Instant::now() + ticket.patience.whole;
            match self.wait(ticket, until) {
                Progress::Done(outcome) => return outcome,
                Progress::Running(running) => ticket = running,
            }
        }
    }

    /// Starts a job that may take long, and much memory.
    pub fn start<J: Job>(&self, subject: Subject, job: &J) -> Result<Ticket<J::Reply>, Fault> {
        self.send(subject, job, self.limits.background, self.memory_bytes())
    }

    fn send<J: Job>(
        &self,
        subject: Subject,
        job: &J,
        patience: Patience,
        memory_bytes: u64,
    ) -> Result<Ticket<J::Reply>, Fault> {
        if self.backoff.borrow_mut().refuses(subject, Instant::now()) {
            return Err(Fault::Stalled);
        }
        let request = (serve::name_of::<J>(), memory_bytes, job);
        // One that was idle may have been ended, as by a signal to its whole cgroup.
        let idle = self.idle.borrow_mut().pop();
        let worker = match idle.filter(|worker| worker.channel.send(&request).is_ok()) {
            Some(worker) => worker,
            None => Process::start()
                .and_then(|worker| worker.channel.send(&request).map(|()| worker))
                .map_err(|error| Fault::NoWorker(error.to_string()))?,
        };
        Ok(Ticket {
            worker,
            subject,
            started: Instant::now(),
            patience,
            memory_bytes,
            reply: PhantomData,
        })
    }

    /// Waits for a job, up to a time that may have passed.
    ///
    /// Only the time that its worker sleeps counts against it. On a busy machine it may wait long for a CPU, and be sound.
    pub fn wait<R: DeserializeOwned>(&self, mut ticket: Ticket<R>, until: Instant) -> Progress<R> {
        let fault = loop {
            let pause = until.saturating_duration_since(Instant::now()).min(CHECK);
            if ticket.worker.channel.is_readable_within(pause) {
                return Progress::Done(self.receive(ticket));
            }
            if ticket.worker.time_asleep_since(ticket.started) >= ticket.patience.asleep {
                break Fault::Stalled;
            }
            if ticket.started.elapsed() >= ticket.patience.whole {
                break Fault::TooSlow(ticket.patience.whole);
            }
            if pause < CHECK {
                return Progress::Running(ticket);
            }
        };
        let mut backoff = self.backoff.borrow_mut();
        backoff.add(ticket.subject, ticket.worker.pid, Instant::now());
        Progress::Done(Err(fault))
    }

    fn receive<R: DeserializeOwned>(&self, mut ticket: Ticket<R>) -> Result<R, Fault> {
        let reply = ticket.worker.channel.receive();
        let reply = reply.and_then(|message| message.read(|bytes| postcard::from_bytes(bytes)));
        let reply = reply.map_err(|_| Fault::Ended(ticket.memory_bytes))?;
        self.backoff.borrow_mut().clear(ticket.subject);
        ticket.worker.finish_job();
        let mut idle = self.idle.borrow_mut();
        match idle.len() < IDLE_WORKERS {
            true => idle.push(ticket.worker),
            false => ticket.worker.dismiss(),
        }
        Ok(reply)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.idle.take().into_iter().for_each(Process::dismiss);
    }
}
