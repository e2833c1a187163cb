//! Holds a file or a directory without opening it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, fstat, open, openat, readlinkat};
use rustix::io::Errno;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The kernel's own limit.
const MAX_LINKS: u32 = 40;

/// An `O_PATH` descriptor. It keeps its file, whatever becomes of the path or of the process that mapped it.
///
/// Holding one and passing it on ask nothing of its file system. Nor does closing it, unless the file is deleted.
/// Most of its methods do, so they are for jobs.
#[derive(Clone, Debug)]
pub struct PathFd(Arc<OwnedFd>);

impl PathFd {
    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(open(path.as_ref(), PATH_ONLY, Mode::empty())?.into())
    }

    pub fn root_of(tid: u32) -> io::Result<Self> {
        Self::at(format!("/proc/{tid}/root"))
    }

    /// Neither the path nor its links can lead out of this directory.
    ///
    /// `openat2` would do this, but systemd refuses that call to the service.
    pub fn below(&self, path: &Path) -> io::Result<Self> {
        let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        let (mut reached, mut ahead, mut links) = (Vec::<Self>::new(), backwards(path), 0);
        while let Some(name) = ahead.pop() {
            match name.as_bytes() {
                b"/" => reached.clear(),
                b"." => {}
                b".." => drop(reached.pop()),
                _ => {
                    let directory = reached.last().unwrap_or(self);
                    let next = openat(
                        directory,
                        &name,
                        PATH_ONLY | OFlags::NOFOLLOW,
                        Mode::empty(),
                    )?;
                    match readlinkat(&next, "", Vec::new()) {
                        Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                        Ok(target) => {
                            ahead.extend(backwards(OsStr::from_bytes(target.as_bytes()).as_ref()));
                            links += 1;
                        }
                        Err(_) => reached.push(next.into()),
                    }
                }
            }
        }
        Ok(reached.pop().unwrap_or_else(|| self.clone()))
    }

    /// The path is another process's choice, and opening a FIFO or a device could block, or worse.
    pub fn open(&self) -> io::Result<File> {
        match FileType::from_raw_mode(fstat(&self.0)?.st_mode) {
            FileType::RegularFile => File::open(self.link()),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// It asks nothing of the file system.
    pub fn is_deleted(&self) -> bool {
        let is_marked =
            |path: PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        fs::read_link(self.link()).is_ok_and(is_marked)
    }

    fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }
}

impl From<OwnedFd> for PathFd {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for PathFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_does_not_lead_out_of_a_root() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/proc/version", directory.path().join("link")).unwrap();
        let root = PathFd::at(directory.path()).unwrap();
        let error = root.below("/link".as_ref()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
        let at = |name: &str| directory.path().join(name);
        fs::create_dir_all(at("usr/lib")).unwrap();
        fs::write(at("usr/lib/real"), "inside").unwrap();
        for (target, link) in [
            ("../../../lib/real", "usr/up"),
            ("/usr/lib", "lib"),
            ("round", "round"),
        ] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        let file = root.below("/../usr/./up".as_ref()).unwrap().open().unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "inside");
        assert!(root.below("round".as_ref()).is_err());
    }

    #[test]
    fn a_file_that_is_replaced_is_deleted_and_can_still_be_read() {
        let directory = tempfile::tempdir().unwrap();
        let [app, new] = ["app", "new"].map(|name| directory.path().join(name));
        fs::write(&app, "old").unwrap();
        fs::write(&new, "new").unwrap();
        let held = PathFd::at(&app).unwrap();
        assert!(!held.is_deleted());
        fs::rename(new, app).unwrap();
        assert!(held.is_deleted());
        assert_eq!(io::read_to_string(held.open().unwrap()).unwrap(), "old");
    }
}
