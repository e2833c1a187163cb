//! Finds the file that holds what was stripped from another, where gdb would.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;
use serde::{Deserialize, Serialize};

use super::elf::{self, Elf, Store};
use crate::perf::maps::hex;
use crate::worker::PathFd;

pub const DIRECTORY: &str = "/usr/lib/debug";

#[derive(Serialize, Deserialize)]
pub struct DebugFile {
    pub build_id: Option<Vec<u8>>,
    checksum: Option<u32>,
    /// They are found while the process lives, and checked only when one is needed.
    candidates: Vec<(OsString, PathFd)>,
}

pub fn path_by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("{DIRECTORY}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

/// Where the debug files are for those in a directory.
pub fn mirror_of(directory: &Path) -> PathBuf {
    Path::new(DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory))
}

impl DebugFile {
    /// Looks in each root for the debug file of `elf`, which is at `path`.
    pub fn find(elf: &Elf, path: &Path, roots: &[PathFd]) -> Self {
        let (build_id, link) = (elf::build_id(elf), elf.gnu_debuglink().ok().flatten());
        let mut paths = Vec::from_iter(build_id.as_deref().and_then(path_by_build_id));
        if let (Some((name, _)), Some(beside)) = (link, path.parent()) {
            let directories = [beside.to_owned(), beside.join(".debug"), mirror_of(beside)];
            paths.extend(directories.map(|directory| directory.join(OsStr::from_bytes(name))));
        }
        paths.retain(|candidate| candidate != path);
        let in_roots = |path: &PathBuf| {
            let files = roots.iter().filter_map(|root| root.below(path).ok());
            Vec::from_iter(files.map(|file| (path.clone().into(), file)))
        };
        Self {
            build_id,
            checksum: link.map(|(_, checksum)| checksum),
            candidates: paths.iter().flat_map(in_roots).collect(),
        }
    }

    pub fn may_exist(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// The first candidate that is from the same build, and its path.
    pub fn read<'a>(&self, store: &'a Store) -> Option<(PathBuf, Elf<'a>)> {
        self.candidates.iter().find_map(|(path, file)| {
            let mut file = file.open().ok()?;
            let elf = store.elf(&file).ok()?;
            let fits = if self.build_id.is_some() {
                elf::build_id(&elf) == self.build_id
            } else {
                let mut summed = flate2::CrcWriter::new(io::sink());
                io::copy(&mut file, &mut summed).is_ok()
                    && Some(summed.crc().sum()) == self.checksum
            };
            fits.then(|| (path.into(), elf))
        })
    }

    /// Why [`Self::read`] gave none.
    pub fn lack(&self) -> String {
        match (self.candidates.first(), &self.build_id) {
            (Some((path, _)), _) => format!("{} is from another build", path.display()),
            (None, Some(id)) => format!("no debug file is installed for build id {}", hex(id)),
            (None, None) => "it has no debug file".into(),
        }
    }
}
