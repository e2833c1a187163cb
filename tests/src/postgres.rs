//! A PostgreSQL server of the test's own, from Debian's package, in a scratch folder that has its Unix socket.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::background::Background;
use crate::machine::wait_until;
use crate::tools::output_of;
use crate::tracer::{Finished, signal};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Child,
    directory: TempDir,
    port: u16,
}

impl Postgres {
    /// Returns once it holds pgbench's tables.
    pub fn start() -> Self {
        Self::with("-c listen_addresses=", 5432)
    }

    /// It listens on loopback too.
    pub fn on_port(port: u16) -> Self {
        Self::with(
            "-c listen_addresses=127.0.0.1 -c synchronous_commit=off",
            port,
        )
    }

    fn with(settings: &str, port: u16) -> Self {
        let directory = tempfile::tempdir().unwrap();
        chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        let program = |directory, line: &str| program(directory, port, line);
        output_of(&mut program(&directory, "initdb --no-sync --auth=trust"));
        let mut server = program(&directory, &format!("postgres {settings} -k"));
        let server = server
            .arg(directory.path())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let is_ready = || Finished::of(&mut program(&directory, "pg_isready")).code == Some(0);
        wait_until("PostgreSQL is ready", is_ready);
        output_of(&mut program(&directory, "pgbench --initialize"));
        Self {
            server,
            directory,
            port,
        }
    }

    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts four clients that only read, and go on until this is dropped.
    pub fn load(&self) -> Background {
        self.bench("-S -c 4")
    }

    pub fn bench(&self, flags: &str) -> Background {
        Background::start(&mut program(
            &self.directory,
            self.port,
            &format!("pgbench -n -T 3600 {flags}"),
        ))
    }

    /// Runs the same for a time.
    pub fn read_for(&self, seconds: u32) {
        output_of(&mut program(
            &self.directory,
            self.port,
            &format!("pgbench -n -S -c 4 -T {seconds}"),
        ));
    }

    pub fn query(&self, query: &str) {
        let mut psql = program(&self.directory, self.port, "psql -c");
        psql.arg(query);
        output_of(&mut psql);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        signal(&self.server, Signal::INT);
        self.server.wait().unwrap();
    }
}

fn program(directory: &TempDir, port: u16, line: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
    let mut programs = versions.map(|version| version.unwrap().path().join("bin"));
    let programs = programs
        .find(|programs| programs.join("initdb").exists())
        .unwrap();
    let mut words = line.split(' ');
    let mut command = Command::new(programs.join(words.next().unwrap()));
    command
        .args(words)
        .uid(NOBODY)
        .gid(NOBODY)
        .current_dir(directory)
        .env_clear();
    command
        .env("PGPORT", port.to_string())
        .env("PGDATA", "data")
        .env("PGHOST", directory.path())
        .env("PGDATABASE", "postgres");
    command
}
