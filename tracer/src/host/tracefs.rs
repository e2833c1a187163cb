//! The running kernel's list of tracepoints, and their formats.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

const LIST: &str = "available_events";

pub(crate) struct Tracefs {
    root: OwnedFd,
}

impl Tracefs {
    /// The usual mount, if it is there and can be entered.
    pub fn mounted() -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = openat(CWD, "/sys/kernel/tracing", flags, Mode::empty())?;
        rustix::fs::statat(&root, LIST, rustix::fs::AtFlags::empty())?;
        Ok(Self { root })
    }

    /// Uses the usual mount if there is one. Otherwise it makes a mount that is attached nowhere,
    /// which no other process sees and which ends with this value.
    pub fn open() -> io::Result<Self> {
        if let Ok(mounted) = Self::mounted() {
            return Ok(mounted);
        }
        let detached = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(context.as_fd())?;
            fsmount(
                context.as_fd(),
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )
        });
        Ok(Self { root: detached? })
    }

    /// Every tracepoint, as `system:name`, sorted.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let list = io::read_to_string(self.open_list()?)?;
        let mut names: Vec<_> = list.lines().map(String::from).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn open_list(&self) -> io::Result<File> {
        self.open_file(LIST)
    }

    /// One of a tracepoint's files, such as `format` or `id`.
    pub fn read(&self, event: &str, file: &str) -> io::Result<String> {
        let (system, name) = event.split_once(':').unwrap_or_default();
        io::read_to_string(self.open_file(&format!("events/{system}/{name}/{file}"))?)
    }

    fn open_file(&self, path: &str) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        Ok(openat(&self.root, path, flags, Mode::empty())?.into())
    }
}
