//! A Redis server of the test's own under its benchmark, on a Unix socket in a scratch folder.

use std::process::Command;

use tempfile::TempDir;

use crate::background::Background;
use crate::machine::wait_until;

pub struct Redis {
    _benchmark: Background,
    pub server: Background,
    _directory: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let start = |program, args: &[&str]| {
            Background::start(Command::new(program).args(args).current_dir(&directory))
        };
        let server = start(
            "redis-server",
            &["--port", "0", "--unixsocket", "socket", "--save", ""],
        );
        wait_until("Redis is ready", || {
            directory.path().join("socket").exists()
        });
        Self {
            _benchmark: start(
                "redis-benchmark",
                &["-s", "socket", "-t", "set,get", "-c", "20", "-l", "-q"],
            ),
            server,
            _directory: directory,
        }
    }
}
