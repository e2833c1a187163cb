//! Runs a scene in namespaces of its own, with tracer watching.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use zstd::bulk::Compressor;

use super::{Clients, Outcome, Scene, folder, json_of};
use crate::tools::output_of;

/// A scene that takes this much longer than it should is killed, with all that it started.
const SPARE_SECONDS: u64 = 90;
/// Debian's programs, and not any that a user has installed.
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Why,
    /// The same, and the scene's capture is replaced.
    Record,
    Slow,
}

pub struct Stage {
    pub tracer: PathBuf,
    /// It has the built programs in `bin`.
    pub work: PathBuf,
    /// Debian's packages, unpacked.
    pub packages: PathBuf,
    pub mode: Mode,
}

impl Stage {
    /// Runs a scene to its end, in which `watcher` gets `arguments` and the selection. Returns the folder that it ran in.
    pub(super) fn play(
        &self,
        scene: &Scene,
        watcher: &Path,
        arguments: &[&str],
        seconds: u64,
    ) -> Result<TempDir, String> {
        // On a disk, which /tmp may not be.
        let scratch = tempfile::tempdir_in(&self.work).unwrap();
        let path = |name| scratch.path().join(name);
        let copy =
            |from: PathBuf, to| output_of(Command::new("cp").arg("-RT").arg(from).arg(path(to)));
        copy(folder().join("common"), "");
        copy(scene.path(""), "");
        copy(self.work.join("bin"), "bin");
        copy(folder().join("../tests/e2e/why/host/programs"), "shared");
        // Some servers run as nobody.
        output_of(
            Command::new("chmod")
                .args(["-R", "a+rX"])
                .arg(scratch.path()),
        );

        let log = File::create(path("log")).unwrap();
        let status = Command::new("timeout")
            .args([
                "-sKILL",
                &(seconds + SPARE_SECONDS).to_string(),
                "unshare",
                "--fork",
                "--kill-child",
            ])
            .args([
                "--pid",
                "--mount-proc",
                "--net",
                "--cgroup",
                "--ipc",
                "bash",
            ])
            .args([&path("stage.sh"), scratch.path(), &self.packages, watcher])
            .args(arguments)
            .env_clear()
            .env("PATH", PATH)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .status()
            .unwrap();
        match status.success() {
            true => Ok(scratch),
            false => Err(format!("{status}, after this:\n{}", text_of(&path("log")))),
        }
    }

    pub fn run(&self, scene: &Scene) -> Result<Outcome, String> {
        let watch = match self.mode {
            Mode::Why => "why -d 5 -o answer.json",
            Mode::Record => "why -d 5 --capture new-capture -o answer.json",
            Mode::Slow => "run --blame --slow 100ms -d 8 -o answer.json",
        };
        let scratch = self.play(scene, &self.tracer, &Vec::from_iter(watch.split(' ')), 0)?;
        let path = |name| scratch.path().join(name);
        let read = |name| text_of(&path(name));
        let tracer = |args: &str, file| {
            json_of(
                Command::new(&self.tracer)
                    .args(args.split(' '))
                    .arg(path(file)),
            )
        };
        if self.mode == Mode::Slow {
            let (answer, clients) = (tracer("report", "answer.json"), None);
            return Ok(Outcome { answer, clients });
        }
        let answer = serde_json::from_str(&read("answer.json")).unwrap();
        let clients = scene
            .truth
            .timed
            .then(|| Clients::of(&read("latency.log"), &answer).ok_or("no request, or no episode"));
        let clients = clients.transpose()?;
        if self.mode == Mode::Record {
            let capture = squeezed(&fs::read(path("new-capture")).unwrap());
            fs::write(path("new-capture"), &capture).unwrap();
            if tracer("why -i", "new-capture") != answer {
                return Err("its capture gives another answer".into());
            }
            keep(&scene.path("capture"), &capture);
            if let Some(clients) = &clients {
                let line = serde_json::to_string(clients).unwrap() + "\n";
                keep(&scene.path("clients.json"), line.as_bytes());
            }
        }
        Ok(Outcome { answer, clients })
    }
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

/// The same blocks, compressed harder than tracer has time for.
fn squeezed(mut capture: &[u8]) -> Vec<u8> {
    let (mut compressor, mut all) = (Compressor::new(19).unwrap(), Vec::new());
    compressor.include_checksum(true).unwrap();
    while let Ok(length) = zstd::zstd_safe::find_frame_compressed_size(capture) {
        let block = capture.split_off(..length).unwrap();
        match &zstd::decode_all(block).unwrap()[..] {
            // The header, or padding.
            [] => all.extend(block),
            records => all.extend(compressor.compress(records).unwrap()),
        }
    }
    all
}

impl Outcome {
    pub fn keep_answer(&self, path: &Path) {
        keep(path, self.answer.to_string().as_bytes());
    }
}

/// Writes a file for the owner of its folder, who is not root under sudo.
fn keep(path: &Path, bytes: &[u8]) {
    fs::write(path, bytes).unwrap();
    let folder = path.parent().unwrap().metadata().unwrap();
    chown(path, Some(folder.uid()), Some(folder.gid())).unwrap();
}
