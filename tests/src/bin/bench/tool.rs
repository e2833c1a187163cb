//! Keeps tracer or a peer running while something is measured.

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use tracer_tests::machine::binary;
use tracer_tests::tracer::signal;

/// A program that gets Ctrl-C when this is dropped.
pub struct Tool(Child);

impl Tool {
    /// `line` is split at spaces. Returns once the tool has had time to attach.
    pub fn start(line: &str) -> Self {
        let mut tool = Self(
            command(line)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        thread::sleep(Duration::from_millis(1500));
        assert!(
            tool.0.try_wait().unwrap().is_none(),
            "`{line}` ended at once"
        );
        tool
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Ends it with no chance to turn anything off.
    pub fn kill(self) {
        signal(&self.0, Signal::KILL);
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        signal(&self.0, Signal::INT);
        self.0.wait().unwrap();
    }
}

/// perf gets its own mount namespace, since it mounts tracefs.
pub fn command(line: &str) -> Command {
    let (program, args) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = match program {
        "tracer" => Command::new(binary("tracer")),
        "perf" => Command::new("unshare"),
        _ => Command::new(program),
    };
    if program == "perf" {
        command.args(["--mount", "perf"]);
    }
    command.args(args.split_whitespace());
    command
}
