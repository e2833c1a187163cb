//! Where results go: a standard stream, or a file that never replaces an earlier one.

use std::env;
use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::text::grid::Screen;

/// An unbuffered stream whose errors say what to do.
pub struct Destination {
    file: File,
    name: String,
    /// How much has been written whole, if the file is one that this run made.
    length: Option<u64>,
}

impl Destination {
    pub fn stdout() -> Result<Self> {
        Self::stream(io::stdout(), "standard output")
    }

    pub fn stderr() -> Result<Self> {
        Self::stream(io::stderr(), "standard error")
    }

    fn stream(stream: impl AsFd, name: &str) -> Result<Self> {
        Ok(Self {
            file: stream.as_fd().try_clone_to_owned()?.into(),
            name: name.to_owned(),
            length: None,
        })
    }

    /// Opens a path. A file with something in it is moved aside first, and a link, a pipe or a
    /// device is appended to.
    pub fn create(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut existing = fs::symlink_metadata(path).ok();
        if existing
            .take_if(|old| old.is_file() && old.len() > 0)
            .is_some()
        {
            let aside = unused_name(path);
            fs::rename(path, &aside).with_context(|| format!("can't move the old {name} aside"))?;
            crate::text::say(format_args!(
                "tracer: the earlier {name} is now {}",
                aside.display()
            ));
        }
        let is_new = existing.is_none();
        let file = (OpenOptions::new().append(true).mode(0o600))
            .create(true)
            .create_new(is_new)
            .open(path)
            .with_context(|| format!("can't create {name}"))?;
        if is_new {
            hand_to_sudo_user(&file);
        }
        let length = is_new.then_some(0);
        Ok(Self { file, name, length })
    }

    pub fn screen(&self) -> Screen {
        let size = rustix::termios::tcgetwinsize(&self.file).ok();
        let columns = size.map(|size| usize::from(size.ws_col));
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
        Screen {
            width: columns.filter(|&columns| columns > 0).unwrap_or(160),
            has_color: self.file.is_terminal() && !is_set("NO_COLOR") && !is_dumb,
        }
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let advice = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                ". Free some space, or give -o a path on another disk"
            }
            _ => "",
        };
        let message = format!("can't write to {}: {error}{advice}", self.name);
        io::Error::new(error.kind(), message)
    }
}

impl Write for Destination {
    /// Writes all of `bytes`. If that fails, a file of this run's own keeps none of them.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.file.write_all(bytes);
        match (&result, &mut self.length) {
            (Ok(()), Some(length)) => *length += bytes.len() as u64,
            (Err(_), Some(length)) => drop(self.file.set_len(*length)),
            (_, None) => {}
        }
        result.map(|()| bytes.len()).map_err(|e| self.explain(e))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `FILE.old`, as perf has it, or else `FILE.old.2` and so on.
fn unused_name(path: &Path) -> PathBuf {
    let first = path.with_added_extension("old");
    let mut name = first.clone();
    for number in 2_u32.. {
        if fs::symlink_metadata(&name).is_err() {
            break;
        }
        name = first.with_added_extension(number.to_string());
    }
    name
}

/// A recording is for its owner's eyes only, and under sudo that is the user who typed the command.
pub fn hand_to_sudo_user(file: &File) {
    let id = |name| env::var(name).ok()?.parse().ok();
    // Without CAP_CHOWN the file stays with the user that made it.
    let _ = fchown(file, id("SUDO_UID"), id("SUDO_GID"));
}
