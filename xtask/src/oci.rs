//! Writes an OCI image as a tar file, with no container engine.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::arch::Arch;
use crate::debian::Archive;
use crate::shell::{Run, command};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TAR: &str =
    "--owner=0 --group=0 --numeric-owner --sort=name --mtime=@0 --mode=u=rwX,go=rX -cf";
/// Debian's packages, each with the libraries that are taken from it.
const LIBRARIES: [(&str, &str); 2] = [
    (
        "libc6",
        "libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1",
    ),
    ("libgcc-s1", "libgcc_s.so.1"),
];

/// `package` has the files of a package, under `usr`. The image is put together in `scratch`.
pub fn write(arch: Arch, package: &Path, scratch: &Path, to: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(scratch);
    let (root, layout) = (scratch.join("root"), Layout(scratch.join("layout")));
    fill(arch, package, &root)?;
    let tar = scratch.join("layer.tar");
    pack(&root, &tar)?;
    let diff_id = digest(&tar)?;
    command("gzip", ["-n"]).arg(&tar).run()?;
    let layer = layout.add(
        "layer.v1.tar+gzip",
        &fs::read(tar.with_added_extension("gz"))?,
    )?;
    let config = json!({
        "architecture": arch.debian(),
        "os": "linux",
        "config": {"Entrypoint": ["/usr/bin/tracer"], "Cmd": ["run"], "Env": ["PATH=/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [diff_id]},
    });
    let config = layout.add("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let mut manifest = layout.add("manifest.v1+json", manifest.to_string().as_bytes())?;
    let name = format!("localhost/tracer:{VERSION}");
    manifest["platform"] = json!({"architecture": arch.debian(), "os": "linux"});
    manifest["annotations"] =
        json!({"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name});
    for (file, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [manifest]}),
        ),
    ] {
        fs::write(layout.0.join(file), content.to_string())?;
    }
    pack(&layout.0, to)
}

/// The program, the C library and their licences. There is no shell.
fn fill(arch: Arch, package: &Path, root: &Path) -> Result<()> {
    let add = |from: &Path, to: &str| {
        command("install", ["-D"])
            .args([from, &root.join(to)])
            .run()
    };
    let document = |from: &Path, path: &str| {
        let path = format!("usr/share/doc/{path}");
        command("install", ["-Dm644"])
            .args([from.join(&path), root.join(path)])
            .run()
    };
    add(&package.join("usr/bin/tracer"), "usr/bin/tracer")?;
    for name in ["copyright", "LICENSE-APACHE", "LICENSE-MIT"] {
        document(package, &format!("tracer/{name}"))?;
    }
    let archive = Archive::open(arch)?;
    let directory = format!("lib/{}", arch.triple().replace("-unknown", ""));
    for (name, libraries) in LIBRARIES {
        let from = archive.package(name)?.join(&directory);
        for library in libraries.split(' ') {
            add(&from.join(library), &format!("{directory}/{library}"))?;
        }
    }
    let (libc, loader) = (archive.package("libc6")?, Path::new(arch.loader()));
    add(
        &libc
            .join(directory)
            .join(loader.file_name().unwrap_or_default()),
        arch.loader(),
    )?;
    document(&libc, "libc6/copyright")?;
    document(&archive.package("gcc-12-base")?, "gcc-12-base/copyright")
}

/// The same files give the same bytes.
fn pack(directory: &Path, to: &Path) -> Result<()> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<Result<Vec<_>>>()?;
    names.sort();
    command("tar", TAR.split(' '))
        .arg(to)
        .args(names)
        .current_dir(directory)
        .run()
}

fn digest(file: &Path) -> Result<String> {
    let line = command("sha256sum", [file]).read()?;
    Ok(format!(
        "sha256:{}",
        line.get(..64).context("can't read `sha256sum`")?
    ))
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

struct Layout(PathBuf);

impl Layout {
    /// Stores a blob, and returns its descriptor.
    fn add(&self, kind: &str, bytes: &[u8]) -> Result<Value> {
        let blobs = self.0.join("blobs");
        fs::create_dir_all(blobs.join("sha256"))?;
        let unnamed = blobs.join("new");
        fs::write(&unnamed, bytes)?;
        let digest = digest(&unnamed)?;
        fs::rename(unnamed, blobs.join(digest.replace(':', "/")))?;
        Ok(json!({"mediaType": media_type(kind), "digest": digest, "size": bytes.len()}))
    }
}
