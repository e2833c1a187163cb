//! Closes a deleted file in a worker. Its last close frees its blocks, which may take long, or wait for a frozen file system.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::{Job, PathFd, Subject, Workers};

#[derive(Serialize, Deserialize)]
pub struct Release {
    file: PathFd,
    /// A pipe that ends once tracer has closed its own descriptor.
    signal: PathFd,
}

impl Job for Release {
    type Reply = ();

    fn run(self, _: u64) {
        let _ = rustix::io::read(self.signal.as_fd(), &mut [0]);
    }
}

impl Workers {
    /// `file` must be the last of its clones. If no worker can take it, it is given back.
    pub fn release(&self, file: PathFd, subject: Subject) -> Result<(), PathFd> {
        let Ok((reader, writer)) = io::pipe() else {
            return Err(file);
        };
        let signal = OwnedFd::from(reader).into();
        let job = Release { file, signal };
        let Ok(ticket) = self.begin(subject.of_part("release"), &job) else {
            return Err(job.file);
        };
        drop((job, writer));
        // One that stalls closes the file when it can.
        let _ = self.finish(ticket);
        Ok(())
    }
}
