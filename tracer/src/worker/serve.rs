//! A worker's side: does one job after another, until tracer has gone.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::Channel;
use crate::sys::{heap, process};

/// What a worker needs before any job.
const BASE_BYTES: u64 = 8 << 20;
/// A quicker job can't have touched much memory, and the next one would only fault it in again.
const TRIM_AFTER: Duration = Duration::from_millis(2);

/// What a worker does. Its type must be in the list that [`serve`] is given.
pub trait Job: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    /// It may allocate about `memory_bytes`. Past that, its worker ends.
    fn run(self, memory_bytes: u64) -> Self::Reply;
}

/// A job that has been read. It is given its limit on memory, and sends its reply.
type Ready = Box<dyn FnOnce(u64, &Channel) -> io::Result<()>>;

/// How to do one type of job.
pub struct Handler {
    name: &'static str,
    read: fn(&[u8]) -> postcard::Result<Ready>,
}

/// Both sides are one program, so they agree on it.
pub(super) fn name_of<J>() -> &'static str {
    std::any::type_name::<J>()
}

impl Handler {
    pub fn of<J: Job + 'static>() -> Self {
        Self {
            name: name_of::<J>(),
            read: |bytes| {
                let job: J = postcard::from_bytes(bytes)?;
                Ok(Box::new(|memory_bytes, channel: &Channel| {
                    channel.send(&job.run(memory_bytes))
                }))
            },
        }
    }
}

/// Takes its jobs from standard input, which is a socket.
pub fn serve(handlers: &[Handler]) -> io::Result<()> {
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    // None of these is needed for a right answer. If memory runs out all the same, the kernel should choose a worker.
    let _ = std::ffi::CString::new(crate::model::Process::WORKER)
        .map(|name| rustix::thread::set_name(&name));
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = limit(Resource::Core, 0);
    process::exit_on_abort();
    loop {
        let (job, memory_bytes) = channel.receive()?.read(|bytes| {
            let ((name, memory_bytes), job): ((&str, u64), _) = postcard::take_from_bytes(bytes)?;
            let handler = handlers.iter().find(|handler| handler.name == name);
            let handler = handler.ok_or(postcard::Error::DeserializeBadEnum)?;
            Ok(((handler.read)(job)?, memory_bytes))
        })?;
        // Files that are mapped don't count, and the kernel can take their pages back.
        limit(Resource::Data, BASE_BYTES + memory_bytes)?;
        let started = Instant::now();
        job(memory_bytes, &channel)?;
        if started.elapsed() >= TRIM_AFTER {
            heap::trim();
        }
    }
}

fn limit(resource: Resource, value: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(value.min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}
