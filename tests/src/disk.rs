//! A scratch directory on a real disk. In a guest, that disk takes 200 requests a second.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::machine::{is_guest, skip};

/// Writes a file out to the disk, and drops it from the page cache.
pub fn write_cold(path: &Path, kib: usize) {
    let mut file = File::create(path).unwrap();
    (0..kib / 256).for_each(|_| file.write_all(&vec![0; 256 << 10]).unwrap());
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}

pub struct Disk(TempDir);

impl Disk {
    /// `None` after saying that the test is skipped.
    pub fn scratch() -> Option<Self> {
        let target = crate::machine::binary("tracer").with_file_name("");
        let place = if is_guest() {
            Path::new("/slow")
        } else {
            &target
        };
        if !place.exists() {
            skip("this kernel has the disk's driver and its file system only as modules");
            return None;
        }
        Some(Self(TempDir::new_in(place).unwrap()))
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().canonicalize().unwrap().display())
    }

    /// Makes a file that is only on the disk, and returns its path.
    pub fn file(&self, name: &str, mib: usize) -> String {
        write_cold(self.path(name).as_ref(), mib << 10);
        self.path(name)
    }

    /// The name of the whole device, by sysfs.
    pub fn name(&self) -> String {
        let number = self.0.path().metadata().unwrap().dev();
        let (major, minor) = (libc::major(number), libc::minor(number));
        let mut device = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).unwrap();
        if device.join("partition").exists() {
            device.pop();
        }
        device.file_name().unwrap().to_str().unwrap().into()
    }
}
