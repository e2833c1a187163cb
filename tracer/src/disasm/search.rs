//! The flags that say where binaries are, and what to tell the user of one that is not there.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::binary::Binary;
use crate::perf::maps::{FileKind, MappedFile};
use crate::stack::Locator;

#[derive(Debug, Default)]
pub(crate) struct SearchPaths {
    pub binaries: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    /// perf's build-id cache.
    pub cache: Option<PathBuf>,
}

impl SearchPaths {
    /// Fails if a path that the user gave is of no use.
    pub fn into_locator(self) -> Result<Locator> {
        let open = |path: &PathBuf| {
            Binary::open(path, None).with_context(|| format!("cannot use {}", path.display()))
        };
        self.vmlinux.as_ref().map(open).transpose()?;
        if let Some(symfs) = &self.symfs {
            symfs
                .read_dir()
                .with_context(|| format!("cannot use {}", symfs.display()))?;
        }
        let with_id = |path| open(&path).map(|binary| (path, binary.build_id));
        Ok(Locator {
            binaries: self
                .binaries
                .into_iter()
                .map(with_id)
                .collect::<Result<_>>()?,
            symfs: self.symfs,
            vmlinux: self.vmlinux,
            cache: self.cache,
        })
    }
}

/// The binary that was mapped, or why there is none.
pub(super) fn find(locator: &Locator, file: &MappedFile) -> Result<Binary, String> {
    let (anchor, advice) = match &file.kind {
        FileKind::Module => return Err("kernel modules are not disassembled".into()),
        FileKind::Kernel { anchor } => (anchor.as_deref(), "name its vmlinux with -k"),
        FileKind::User => (None, "name it with --binary or --symfs"),
    };
    let found = locator.find(file, |path| {
        let binary = Binary::open(path, anchor)?;
        let build_id = binary.build_id.clone();
        Ok((binary, build_id))
    });
    found.map_err(|rejection| match rejection {
        Some((path, fault)) => format!("{} was not used: {fault}", path.display()),
        None => format!("not found; {advice}"),
    })
}
