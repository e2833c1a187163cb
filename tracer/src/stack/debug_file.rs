//! Finds the file that holds what was stripped from another, where gdb would.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::elf::{self, Elf};
use crate::host::process::Root;
use crate::perf::maps::hex;

const DIRECTORY: &str = "/usr/lib/debug";

pub struct DebugFile {
    build_id: Option<Vec<u8>>,
    checksum: Option<u32>,
    /// They are opened while the process lives, and checked only when one is needed.
    candidates: Vec<(PathBuf, File)>,
    chosen: OnceCell<Option<usize>>,
}

impl DebugFile {
    /// Looks in each root for the debug file of `elf`, which is at `path`.
    pub fn find(elf: &Elf, path: &Path, roots: &[&Root]) -> Self {
        let (build_id, link) = (elf::build_id(elf), elf.gnu_debuglink().ok().flatten());
        let mut paths = Vec::new();
        if let Some([first, rest @ ..]) = build_id.as_deref() {
            paths.push(format!("{DIRECTORY}/.build-id/{first:02x}/{}.debug", hex(rest)).into());
        }
        if let (Some((name, _)), Some(beside)) = (link, path.parent()) {
            let mirrored = Path::new(DIRECTORY).join(beside.strip_prefix("/").unwrap_or(beside));
            let directories = [beside.to_owned(), beside.join(".debug"), mirrored];
            paths.extend(directories.map(|directory| directory.join(OsStr::from_bytes(name))));
        }
        paths.retain(|candidate: &PathBuf| candidate != path);
        let in_roots = |path: &PathBuf| {
            let files = roots.iter().filter_map(|root| root.open(path).ok());
            files.map(|file| (path.clone(), file)).collect::<Vec<_>>()
        };
        Self {
            build_id,
            checksum: link.map(|(_, checksum)| checksum),
            candidates: paths.iter().flat_map(in_roots).collect(),
            chosen: OnceCell::new(),
        }
    }

    pub fn get(&self) -> Option<&File> {
        let find = || self.candidates.iter().position(|(_, file)| self.fits(file));
        Some(&self.candidates[(*self.chosen.get_or_init(find))?].1)
    }

    fn fits(&self, mut file: &File) -> bool {
        if self.build_id.is_some() {
            return elf::read(file, elf::build_id) == self.build_id;
        }
        let mut summed = flate2::CrcWriter::new(io::sink());
        let is_read = file
            .rewind()
            .and_then(|()| io::copy(&mut file, &mut summed))
            .is_ok();
        is_read && Some(summed.crc().sum()) == self.checksum
    }

    /// Why it has none to give.
    pub fn lack(&self) -> String {
        match (self.candidates.first(), &self.build_id) {
            _ if self.get().is_some() => "its debug file lacks them too".into(),
            (Some((path, _)), _) => format!("{} is from another build", path.display()),
            (None, Some(id)) => format!("no debug file is installed for build id {}", hex(id)),
            (None, None) => "it has no debug file".into(),
        }
    }
}
