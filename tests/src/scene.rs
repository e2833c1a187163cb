//! A scratch directory with a copy of some programs, in which shell lines are run.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::tools::output_of;
use crate::tracer::{Finished, command};

pub struct Scene(pub TempDir);

impl Scene {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// `programs` is a directory below `tests/e2e`. `script` builds them.
    pub fn of(programs: &str, script: &str) -> Self {
        let scene = Self::empty();
        let programs = format!("{}/tests/e2e/{programs}", env!("CARGO_MANIFEST_DIR"));
        scene.run(&format!("cp '{programs}'/* . && {script}"));
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell
            .args(["-ec", script])
            .current_dir(&self.0)
            .env("HOME", self.0.path());
        shell
    }

    pub fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(script))
    }

    pub fn tracer(&self, args: &str) -> Finished {
        Finished::of(
            command(args)
                .current_dir(&self.0)
                .env("HOME", self.0.path()),
        )
    }
}
