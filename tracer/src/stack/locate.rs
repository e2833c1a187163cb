//! Finds, on this machine, the file that a live or recorded process mapped.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::perf::maps::{FileKind, MappedFile};

/// Where to look, besides the path that was mapped.
#[derive(Debug, Default)]
pub struct Locator {
    /// Files that the user named, each with its build id.
    pub binaries: Vec<(PathBuf, Option<Vec<u8>>)>,
    pub symfs: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    /// perf's build-id cache.
    pub cache: Option<PathBuf>,
}

/// The first file that was there but was of no use, and why.
pub type Rejection = (PathBuf, anyhow::Error);

impl Locator {
    /// The first candidate that `read` takes, and whose build id, which `read` also gives, is the mapped one's.
    pub fn find<T>(
        &self,
        file: &MappedFile,
        read: impl Fn(&Path) -> Result<(T, Option<Vec<u8>>)>,
    ) -> Result<T, Option<Rejection>> {
        let mut rejection = None;
        for path in self
            .candidates(file)
            .into_iter()
            .filter(|path| path.exists())
        {
            let fault = match read(&path) {
                Ok((found, _)) if file.build_id.is_none() => return Ok(found),
                Ok((found, Some(id))) if file.has_build_id(&id) => return Ok(found),
                Ok(_) => anyhow!("its build id does not match"),
                Err(error) => error,
            };
            rejection.get_or_insert((path, fault));
        }
        Err(rejection)
    }

    /// The `--binary` files that fit none of `files`, by build id or by name.
    pub fn misfits<'a>(&self, files: impl Iterator<Item = &'a MappedFile>) -> Vec<&PathBuf> {
        let tried: Vec<_> = files.flat_map(|file| self.candidates(file)).collect();
        let binaries = self.binaries.iter().map(|(path, _)| path);
        binaries.filter(|path| !tried.contains(path)).collect()
    }

    fn candidates(&self, file: &MappedFile) -> Vec<PathBuf> {
        let is_kernel = file.kind != FileKind::User;
        let path = file.last_path();
        let mut candidates: Vec<_> = self.vmlinux.iter().filter(|_| is_kernel).cloned().collect();
        for (binary, id) in &self.binaries {
            if binary.file_name() == path.file_name()
                || id.as_ref().is_some_and(|id| file.has_build_id(id))
            {
                candidates.push(binary.clone());
            }
        }
        if let Some(symfs) = &self.symfs {
            let below = if is_kernel {
                Ok(Path::new("vmlinux"))
            } else {
                path.strip_prefix("/")
            };
            candidates.extend(below.map(|below| symfs.join(below)));
            candidates.extend(path.file_name().map(|name| symfs.join(name)));
        }
        if let (Some(cache), Some(id)) = (&self.cache, file.build_id_hex()) {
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
