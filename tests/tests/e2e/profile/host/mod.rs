//! With the host's compilers, runtimes and perf.

mod files;
mod languages;
mod python;
mod recordings;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tracer_tests::tools::output_of;
use tracer_tests::tracer::Finished;

use super::*;

/// A directory with a copy of the programs, in which shell lines are run.
struct Scene(TempDir);

impl Scene {
    fn new(script: &str) -> Self {
        let scene = Self(TempDir::new().unwrap());
        let programs = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/e2e/profile/host/programs"
        );
        scene.run(&format!("cp '{programs}'/* . && {script}"));
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .env("HOME", self.0.path());
        shell
    }

    fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(script))
    }

    fn tracer(&self, args: &str) -> Finished {
        Finished::of(
            command(args)
                .current_dir(&self.0)
                .env("HOME", self.0.path()),
        )
    }

    fn profile(&self, flags: &str, job: &str) -> Value {
        profile_of(&self.tracer(&format!("profile -o - {flags} -- {job}")))
    }

    /// Returns once the script has printed a line, and all its threads rest.
    fn start(&self, script: &str) -> Waiting {
        let mut child = self
            .shell(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut said)
            .unwrap();
        assert!(!said.is_empty(), "{script}");
        oracle::Usage::at_rest(child.id());
        Waiting { child, said }
    }
}

/// A program that ends when its input does.
struct Waiting {
    child: Child,
    said: String,
}

impl Waiting {
    fn profile(&self) -> Value {
        profile_of(&finished(&format!(
            "profile -U -d 50ms --tree {}",
            self.child.id()
        )))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}
