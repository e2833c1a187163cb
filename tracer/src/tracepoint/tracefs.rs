//! The running kernel's list of tracepoints, and their formats.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::{Error, Format};
use crate::source::perf::bytes::ByteOrder;

const LIST: &str = "available_events";

pub(crate) struct Tracefs {
    root: OwnedFd,
}

impl Tracefs {
    /// Uses the usual mount if there is one. Otherwise it makes a mount that is attached nowhere,
    /// which no other process sees and which ends with this value.
    pub fn open() -> Result<Self, Error> {
        let mounted = openat(
            CWD,
            "/sys/kernel/tracing",
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        );
        if let Ok(root) = mounted
            && rustix::fs::statat(&root, LIST, rustix::fs::AtFlags::empty()).is_ok()
        {
            return Ok(Self { root });
        }
        let detached = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(context.as_fd())?;
            fsmount(
                context.as_fd(),
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )
        });
        Ok(Self {
            root: detached.map_err(|errno| Error::Tracefs(errno.into()))?,
        })
    }

    /// Every tracepoint, as `system:name`, sorted.
    pub fn names(&self) -> Result<Vec<String>, Error> {
        let mut names: Vec<_> = self.read(LIST)?.lines().map(String::from).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn format(&self, event: &str) -> Result<Format, Error> {
        let (system, name) = event.split_once(':').unwrap_or_default();
        let text = self.read(&format!("events/{system}/{name}/format"))?;
        Format::parse(system, &text, ByteOrder::NATIVE, size_of::<libc::c_long>())
    }

    fn read(&self, path: &str) -> Result<String, Error> {
        let file = openat(
            &self.root,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let text = file
            .map_err(io::Error::from)
            .and_then(|file| io::read_to_string(File::from(file)));
        text.map_err(Error::Tracefs)
    }
}
