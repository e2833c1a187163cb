//! Jobs that wait for a disk, for memory, or for a lock in the kernel.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use rustix::mm::{self, MapFlags, ProtFlags, UserfaultfdFlags};
use serde_json::{Value, json};
use tracer_tests::disk::write_cold;

const PAGE: usize = 4096;
const BLOCK: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Read a mapped file at random
    Roam { file: PathBuf, ms: u64 },
    /// Read pages of a file at random, with `pread`
    Pick { file: PathBuf, ms: u64 },
    /// Read a mapped file from its start to its end
    Scan { file: PathBuf },
    /// Send a file to /dev/null with sendfile
    Send { file: PathBuf },
    /// Write a file through the page cache, and read it back from the disk through a mapping
    Churn { file: PathBuf, kib: usize },
    /// Append to a file and fsync, again and again
    Commit { file: PathBuf, ms: u64 },
    /// Keep this many direct writes going for ever, or with none write through the page cache
    Flood { file: PathBuf, depth: usize },
    /// Each round, one thread keeps a file's lock in the kernel for `ms`, and another waits for it
    Hoard {
        file: PathBuf,
        #[arg(value_parser = ["mutex", "rwsem"])]
        lock: String,
        ms: u64,
        rounds: u32,
    },
}

impl Job {
    pub fn run(&self) -> Value {
        match self {
            Self::Roam { file, ms } => {
                let bytes = map(&File::open(file).unwrap());
                at_random(*ms, bytes.len(), |at| _ = std::hint::black_box(bytes[at]))
            }
            Self::Pick { file, ms } => {
                let file = File::open(file).unwrap();
                let pages = file.metadata().unwrap().len() as usize / PAGE;
                let read = |page| file.read_exact_at(&mut [0; PAGE], (page * PAGE) as u64);
                at_random(*ms, pages, |page| read(page).unwrap())
            }
            Self::Scan { file } => scan(file),
            Self::Send { file } => {
                let (from, to) = (
                    File::open(file).unwrap(),
                    File::create("/dev/null").unwrap(),
                );
                while rustix::fs::sendfile(&to, &from, None, BLOCK).unwrap() > 0 {}
                Value::Null
            }
            Self::Churn { file, kib } => {
                write_cold(file, *kib);
                scan(file)
            }
            Self::Commit { file, ms } => {
                let journal = File::create(file).unwrap();
                let commits = repeat(*ms, |count| {
                    commit(&journal, count);
                    thread::sleep(Duration::from_millis(20));
                });
                json!({"commits": commits})
            }
            Self::Flood { file, depth } => flood(file, *depth),
            Self::Hoard {
                file,
                lock,
                ms,
                rounds,
            } => {
                (0..*rounds).for_each(|_| hoard(file, lock == "mutex", *ms));
                Value::Null
            }
        }
    }
}

/// Returns how many times.
fn repeat(ms: u64, mut work: impl FnMut(u64)) -> u64 {
    let end = Instant::now() + Duration::from_millis(ms);
    let rounds = (0..).take_while(|_| Instant::now() < end);
    rounds.inspect(|&count| work(count)).count() as u64
}

fn at_random(ms: u64, bound: usize, mut read: impl FnMut(usize)) -> Value {
    let mut seed = 1_u64;
    let reads = repeat(ms, |_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        read((seed >> 33) as usize % bound);
    });
    json!({"reads": reads})
}

fn anonymous(length: usize) -> &'static mut [u8] {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, and is never unmapped.
    unsafe {
        let at = mm::mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE).unwrap();
        slice::from_raw_parts_mut(at.cast(), length)
    }
}

fn map(file: &File) -> &'static [u8] {
    let length = file.metadata().unwrap().len() as usize;
    // SAFETY: the mapping is new, and is never unmapped. Nothing writes to the file meanwhile.
    unsafe {
        let at = mm::mmap(
            ptr::null_mut(),
            length,
            ProtFlags::READ,
            MapFlags::SHARED,
            file,
            0,
        );
        slice::from_raw_parts(at.unwrap().cast(), length)
    }
}

#[inline(never)]
fn scan(path: &Path) -> Value {
    let pages = map(&File::open(path).unwrap()).iter().step_by(PAGE);
    json!({"sum": pages.map(|&byte| u64::from(byte)).sum::<u64>()})
}

#[inline(never)]
fn commit(journal: &File, count: u64) {
    journal.write_all_at(&[1; 512], count * 512).unwrap();
    journal.sync_data().unwrap();
}

/// It writes over the same 16 MiB, so that it soon needs nothing of the journal.
fn flood(path: &Path, depth: usize) -> Value {
    let mut options = OpenOptions::new();
    options
        .write(true)
        .create(true)
        .custom_flags(if depth == 0 { 0 } else { libc::O_DIRECT });
    let (file, next) = (options.open(path).unwrap(), AtomicU64::new(0));
    let write = || {
        let block = anonymous(BLOCK);
        // Requests that are not neighbours can't be merged.
        let place = || next.fetch_add(1, Relaxed) * 37 % 256 * BLOCK as u64;
        while file.write_all_at(block, place()).is_ok() {}
    };
    thread::scope(|scope| (0..depth.max(1)).for_each(|_| drop(scope.spawn(write))));
    Value::Null
}

/// The holder's buffer has no page until a userfaultfd is closed. A read keeps the mutex on the file's position, and a write the inode's rwsem.
fn hoard(path: &Path, is_mutex: bool, ms: u64) {
    const UFFDIO_API: u32 = 0xc018_aa3f;
    const UFFDIO_REGISTER: u32 = 0xc020_aa00;
    fs::write(path, [1; PAGE]).unwrap();
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .open(path)
        .unwrap();
    let buffer = anonymous(PAGE);
    // SAFETY: each request is given the words of its own structure, and the range is the buffer.
    let faults = unsafe {
        let faults = mm::userfaultfd(UserfaultfdFlags::CLOEXEC).unwrap();
        let (mut api, mut range) = (
            [0xaa_u64, 0, 0],
            [buffer.as_ptr() as u64, PAGE as u64, 1, 0],
        );
        assert_eq!(
            libc::ioctl(faults.as_raw_fd(), UFFDIO_API as _, &mut api),
            0
        );
        assert_eq!(
            libc::ioctl(faults.as_raw_fd(), UFFDIO_REGISTER as _, &mut range),
            0
        );
        faults
    };
    let named = |name: &str| thread::Builder::new().name(name.into());
    thread::scope(|scope| {
        let hold = || match is_mutex {
            true => rustix::io::read(&file, buffer),
            false => file.write_at(buffer, 0).map_err(|_| rustix::io::Errno::IO),
        };
        named("holder").spawn_scoped(scope, hold).unwrap();
        rustix::io::read(&faults, &mut [0; 32]).unwrap();
        let wait = || match is_mutex {
            true => rustix::io::read(&file, &mut [0]).is_ok(),
            false => file.set_len(PAGE as u64).is_ok(),
        };
        named("waiter").spawn_scoped(scope, wait).unwrap();
        thread::sleep(Duration::from_millis(ms));
        drop(faults);
    });
}
