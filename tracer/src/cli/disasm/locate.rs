//! Finding, on this machine, the file that a recording mapped.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::binary::Binary;
use crate::perf::maps::{FileKind, MappedFile};

#[derive(Debug, Default)]
pub(crate) struct SearchPaths {
    pub binaries: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    /// perf's build-id cache.
    pub cache: Option<PathBuf>,
}

pub(super) struct Locator {
    paths: SearchPaths,
    /// The build id of each of `paths.binaries`.
    binary_ids: Vec<Option<Vec<u8>>>,
}

impl Locator {
    /// Fails if a path that the user gave is of no use.
    pub fn new(paths: SearchPaths) -> Result<Self> {
        let open = |path: &PathBuf| {
            Binary::open(path, None).with_context(|| format!("cannot use {}", path.display()))
        };
        paths.vmlinux.as_ref().map(open).transpose()?;
        if let Some(symfs) = &paths.symfs {
            symfs
                .read_dir()
                .with_context(|| format!("cannot use {}", symfs.display()))?;
        }
        let binary_ids = paths
            .binaries
            .iter()
            .map(|path| Ok(open(path)?.build_id))
            .collect::<Result<_>>()?;
        Ok(Self { paths, binary_ids })
    }

    /// The first candidate that matches, or why there is none.
    pub fn find(&self, file: &MappedFile) -> Result<Binary, String> {
        let (anchor, mut reason) = match &file.kind {
            FileKind::Module => return Err("kernel modules are not disassembled".into()),
            FileKind::Kernel { anchor } => (
                anchor.as_deref(),
                "not found; name its vmlinux with -k".to_owned(),
            ),
            FileKind::User => (
                None,
                "not found; name it with --binary or --symfs".to_owned(),
            ),
        };
        let mut rejected = false;
        for path in self.candidates(file).iter().filter(|path| path.exists()) {
            let fault = match Binary::open(path, anchor) {
                Ok(binary) if file.build_id.is_none() => return Ok(binary),
                Ok(binary)
                    if binary
                        .build_id
                        .as_ref()
                        .is_some_and(|id| file.has_build_id(id)) =>
                {
                    return Ok(binary);
                }
                Ok(_) => "its build id does not match".to_owned(),
                Err(error) => error.to_string(),
            };
            if !std::mem::replace(&mut rejected, true) {
                reason = format!("{} was not used: {fault}", path.display());
            }
        }
        Err(reason)
    }

    /// The `--binary` files that fit none of `files`, by build id or by name.
    pub fn misfits<'a>(&self, files: impl Iterator<Item = &'a MappedFile>) -> Vec<&PathBuf> {
        let tried: Vec<_> = files.flat_map(|file| self.candidates(file)).collect();
        let binaries = self.paths.binaries.iter();
        binaries.filter(|path| !tried.contains(path)).collect()
    }

    fn candidates(&self, file: &MappedFile) -> Vec<PathBuf> {
        let is_kernel = file.kind != FileKind::User;
        let path = file
            .path()
            .to_str()
            .and_then(|path| path.strip_suffix(" (deleted)"))
            .map_or(file.path(), Path::new);
        let mut candidates: Vec<_> = self
            .paths
            .vmlinux
            .iter()
            .filter(|_| is_kernel)
            .cloned()
            .collect();
        for (binary, id) in self.paths.binaries.iter().zip(&self.binary_ids) {
            if binary.file_name() == path.file_name()
                || id.as_ref().is_some_and(|id| file.has_build_id(id))
            {
                candidates.push(binary.clone());
            }
        }
        if let Some(symfs) = &self.paths.symfs {
            let below = if is_kernel {
                Ok(Path::new("vmlinux"))
            } else {
                path.strip_prefix("/")
            };
            candidates.extend(below.map(|below| symfs.join(below)));
            candidates.extend(path.file_name().map(|name| symfs.join(name)));
        }
        if let (Some(cache), Some(id)) = (&self.paths.cache, file.build_id_hex()) {
            // The entry may be named with or without the padding, and was once the file itself.
            for id in [id.as_str(), id.trim_end_matches("00000000")] {
                let Some((head, tail)) = id.split_at_checked(2) else {
                    continue;
                };
                let entry = cache.join(".build-id").join(head).join(tail);
                candidates.extend([entry.join("elf"), entry.join("vdso")]);
                candidates.extend(entry.is_file().then_some(entry));
            }
        }
        candidates.extend(path.is_absolute().then(|| path.to_owned()));
        candidates
    }
}
