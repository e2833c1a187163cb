//! Starts the `tracer` binary, and reads what it writes.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::invariants;
use crate::machine::binary;

/// The binary, with `args` split at spaces.
pub fn command(args: &str) -> Command {
    let mut command = Command::new(binary("tracer"));
    command.args(args.split_whitespace());
    command
}

/// A shell script in a mount namespace of its own, with the binary as `$0`.
pub fn privately(script: &str) -> Command {
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--mount", "sh", "-ec", script])
        .arg(binary("tracer"));
    unshare
}

/// What a finished program left.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The dumps on standard output of a run that succeeded.
    #[track_caller]
    pub fn dumps(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        parse(&self.stdout)
    }

    /// The JSON Lines on standard output of any command that succeeded.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn assert_refused(&self, code: i32, words: &str) {
        assert_eq!(self.code, Some(code), "{self:?}");
        assert!(self.stderr.contains(words), "{self:?}");
    }
}

/// Runs tracer to its end.
pub fn finished(args: &str) -> Finished {
    Finished::of(&mut command(args))
}

/// Reads a run's dumps, and asserts the invariants on each.
pub fn parse(lines: &str) -> Vec<Value> {
    let mut dumps = Vec::new();
    lines
        .lines()
        .for_each(|line| push_checked(&mut dumps, line));
    dumps
}

fn push_checked(dumps: &mut Vec<Value>, line: &str) {
    let dump = serde_json::from_str(line).unwrap();
    invariants::check(&dump, dumps);
    dumps.push(dump);
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Text with each run of spaces and line breaks as one space, so that a wrapped sentence can be found.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A running tracer, which is killed when this is dropped.
pub struct Tracer {
    pub child: Child,
    pub stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
    /// What it said up to `Tracing`.
    pub banner: String,
    /// Those read so far.
    pub dumps: Vec<Value>,
}

impl Tracer {
    /// Starts `tracer run`, and returns once it is tracing.
    pub fn run(args: &str) -> Self {
        Self::start(&mut command(&format!("run {args}")))
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        while !said.lines().any(|line| line.starts_with("Tracing")) {
            assert!(
                stderr.read_line(&mut said).unwrap() > 0,
                "tracer didn't start: {said}"
            );
        }
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            stderr,
            banner: said,
            child,
            dumps: Vec::new(),
        }
    }

    /// Waits for the next dump.
    pub fn next_dump(&mut self) -> &Value {
        assert!(self.read_dump(), "tracer ended early: {}", self.messages());
        self.dumps.last().unwrap()
    }

    pub fn skip_dumps(&mut self, count: usize) {
        for _ in 0..count {
            self.next_dump();
        }
    }

    pub fn signal(&self, sent: Signal) {
        signal(&self.child, sent);
    }

    /// Sends signals while another thread reads. Use it only until the run has ended.
    pub fn signaller(&self) -> impl Fn(Signal) + use<> {
        let pid = Pid::from_child(&self.child);
        move |sent| kill_process(pid, sent).unwrap()
    }

    /// Presses Ctrl-C, and returns every dump.
    pub fn stop(self) -> Vec<Value> {
        self.signal(Signal::INT);
        self.finish()
    }

    /// Waits for the run to end well, and returns every dump.
    pub fn finish(mut self) -> Vec<Value> {
        while self.read_dump() {}
        assert!(self.child.wait().unwrap().success(), "{}", self.messages());
        std::mem::take(&mut self.dumps)
    }

    /// Waits for a message that has these words.
    pub fn await_message(&mut self, words: &str) -> String {
        let mut lines = (&mut self.stderr).lines().map(Result::unwrap);
        let found = lines.find(|line| line.contains(words));
        found.unwrap_or_else(|| panic!("tracer ended without saying `{words}`"))
    }

    /// Where `--listen` serves.
    pub fn address(&self) -> SocketAddr {
        let url = self.banner.split_once("http://").unwrap().1;
        url.split_once('/').unwrap().0.parse().unwrap()
    }

    /// All that it says after `Tracing`. This waits for it to end.
    pub fn messages(&mut self) -> String {
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        said
    }

    fn read_dump(&mut self) -> bool {
        let mut line = String::new();
        let is_there = self.stdout.read_line(&mut line).unwrap() > 0;
        if is_there {
            push_checked(&mut self.dumps, &line);
        }
        is_there
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
