//! The machine that the tests run on.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Whether this is one of `cargo xtask vm`'s guests, which are slow and may be abused.
pub fn is_guest() -> bool {
    env::var_os("TRACER_GUEST").is_some()
}

/// Whether the kernel's version is below this one.
pub fn is_kernel_before(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(['.', '-']).take(2);
    numbers
        .map(|part| part.parse::<u32>().unwrap())
        .lt([major, minor])
}

pub fn is_real_time() -> bool {
    fs::read_to_string("/proc/version")
        .unwrap()
        .contains("PREEMPT_RT")
}

/// Guards a test that changes the whole machine. Mark it `#[ignore = "needs a guest"]` too.
pub fn require_guest() {
    assert!(
        is_guest(),
        "this test changes the whole machine: run it with `cargo xtask vm`"
    );
}

/// Says that the present test can't run here. `cargo xtask test` counts these lines.
pub fn skip(reason: &str) {
    tell_runner("SKIPPED", reason);
}

/// Writes a line for `cargo xtask`, past the test runner's capture.
pub(crate) fn tell_runner(keyword: &str, reason: &str) {
    let thread = thread::current();
    let test = thread.name().unwrap_or("a test");
    let line = format!("\n{keyword} {test}: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Keeps other tests from disturbing this one's CPUs until the guard is dropped.
pub fn exclusive() -> File {
    let lock = File::open(env::current_exe().unwrap()).unwrap();
    lock.lock().unwrap();
    lock
}

/// A program of this workspace, built with the same profile as the caller.
pub fn binary(name: &str) -> PathBuf {
    let caller = env::current_exe().unwrap();
    let mut beside = caller
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join(name));
    (beside.find(|path| path.is_file()))
        .unwrap_or_else(|| panic!("{name} is not built: use `cargo xtask test`"))
}

/// Two CPUs that this process may use.
pub fn two_cpus() -> [u32; 2] {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut cpus = (0..1024).filter(|&cpu| allowed.is_set(cpu as usize));
    [(); 2].map(|()| cpus.next().expect("the tests need two CPUs"))
}

/// Polls until something is true, and fails if that takes minutes.
#[track_caller]
pub fn wait_until(what: &str, mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(
            start.elapsed() < Duration::from_secs(180),
            "timed out waiting until {what}"
        );
        thread::sleep(Duration::from_millis(5));
    }
}

/// Writes a file of the kernel's, and puts back what it held when dropped. For guests only.
pub struct Setting(PathBuf, String);

impl Setting {
    pub fn change(path: impl AsRef<Path>, value: &str) -> Self {
        require_guest();
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value).unwrap();
        Self(path.as_ref().into(), before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).unwrap();
    }
}

/// A cgroup v2 group with the cpu, io and memory controllers, removed when dropped. For guests only.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// `path` is as in a dump, such as `/parent/child`.
    pub fn create(path: &str) -> Self {
        require_guest();
        let directory = PathBuf::from(format!("/sys/fs/cgroup{path}"));
        fs::write(
            directory.with_file_name("cgroup.subtree_control"),
            "+cpu +io +memory",
        )
        .unwrap();
        fs::create_dir(&directory).unwrap();
        Self(directory)
    }

    pub fn write(&self, file: &str, value: impl ToString) {
        fs::write(self.0.join(file), value.to_string()).unwrap();
    }

    /// A number from a file such as `cpu.stat`.
    pub fn read(&self, file: &str, key: &str) -> u64 {
        crate::oracle::keyed_number(self.0.join(file), key)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if !thread::panicking() {
            wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
        }
    }
}

/// A port on loopback that nothing has just now.
pub fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}
