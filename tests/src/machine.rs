//! The machine that the tests run on.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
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

/// A cgroup, removed when dropped.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// In version 2, with the cpu, io and memory controllers. For guests only. `path` is as in a dump, such as `/parent/child`.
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
        let remove = || fs::remove_dir(&self.0).is_ok();
        if !remove() && !thread::panicking() {
            wait_until("the cgroup is empty", remove);
        }
    }
}

/// A cgroup with a limit on memory, removed when dropped. On the host it is under the test's own, in version 1.
pub struct MemoryLimit {
    /// As in a dump.
    pub path: String,
    cgroup: Cgroup,
}

impl MemoryLimit {
    /// `None` after saying that the test is skipped.
    pub fn create(mib: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.split_once(":memory:"));
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "/limited-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Relaxed)
        );
        let (path, cgroup, file) = match own {
            Some((_, own)) => {
                let path = format!("{}{name}", own.trim_end_matches('/'));
                let directory = PathBuf::from(format!("/sys/fs/cgroup/memory{path}"));
                fs::create_dir(&directory).unwrap();
                (path, Cgroup(directory), "memory.limit_in_bytes")
            }
            None if is_guest() => (name.clone(), Cgroup::create(&name), "memory.max"),
            None => {
                skip("under cgroup v2, a cgroup that has processes can have no limit below it");
                return None;
            }
        };
        cgroup.write(file, mib << 20);
        Some(Self { path, cgroup })
    }

    pub fn admit(&self, pid: u32) {
        self.cgroup.write("cgroup.procs", pid);
    }

    /// The shell's command to move itself in.
    pub fn entry(&self) -> String {
        format!("echo $$ > {}/cgroup.procs", self.cgroup.0.display())
    }
}

/// A port on loopback that nothing has just now.
pub fn free_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}
