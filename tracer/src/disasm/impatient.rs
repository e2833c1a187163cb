//! Reads perf's output, and gives up if there is none for too long.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

pub struct Impatient<R>(pub R, pub Duration);

impl<R: Read + AsFd> Read for Impatient<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let timeout = self.1.try_into().map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))? == 0 {
            let message = format!(
                "perf decoded nothing for {:?}, and was stopped: the trace may be damaged",
                self.1
            );
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        self.0.read(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_writer_that_falls_silent_is_given_up_on() {
        let (from, mut to) = io::pipe().unwrap();
        to.write_all(b"line").unwrap();
        let mut text = String::new();
        let error = Impatient(from, Duration::from_millis(10))
            .read_to_string(&mut text)
            .unwrap_err();
        assert_eq!(text, "line");
        assert!(
            error
                .to_string()
                .starts_with("perf decoded nothing for 10ms")
        );
    }
}
