//! Starts and steers the `workload` binary.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::machine::binary;

/// The binary's path, for use in a command line.
pub fn path() -> String {
    binary("workload").to_str().unwrap().to_owned()
}

/// A running workload, which is killed when this is dropped.
pub struct Workload {
    pub pid: u32,
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Workload {
    /// Returns once the workload is set up, and is waiting for [`Self::go`].
    pub fn ready(args: &str) -> Self {
        let mut command = Command::new(path());
        Self::of(command.arg("--steered").args(args.split_whitespace()))
    }

    /// Starts any program that is steered as the workloads are.
    pub fn of(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut workload = Self {
            pid: child.id(),
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
        };
        assert_eq!(workload.report(), "ready");
        workload
    }

    /// Returns once the workload has been told to go.
    pub fn start(args: &str) -> Self {
        let mut workload = Self::ready(args);
        workload.go();
        workload
    }

    /// Has the job done once more.
    pub fn go(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    /// Waits for the job to be done, and returns what it measured of itself. The process lives on.
    pub fn report(&mut self) -> Value {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the workload failed")
    }

    /// Has the job done, and returns the report.
    pub fn work(&mut self) -> Value {
        self.go();
        self.report()
    }

    /// Lets a workload that is done exit, and reaps it.
    pub fn exit(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    pub fn signal(&self, signal: Signal) {
        crate::tracer::signal(&self.child, signal);
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
