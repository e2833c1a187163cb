//! Refuses an import that points up the layers, files that import each other in a circle, and `unsafe` outside its module.

mod circles;
mod order;
mod source;

use anyhow::{Result, ensure};

use crate::shell;

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for krate in &order::CRATES {
        for file in source::read(krate.source)? {
            let at = format!("{}/{}", krate.source, file.name);
            faults.extend(krate.faults(&file)?.iter().map(|it| format!("{at}:{it}")));
        }
    }
    let mut directories = vec!["tracer/src".to_owned()];
    for entry in shell::root().join("tracer/crates").read_dir()? {
        directories.push(format!(
            "tracer/crates/{}/src",
            entry?.file_name().display()
        ));
    }
    for directory in directories {
        let circles = circles::among(&source::read(&directory)?);
        faults.extend((circles.iter()).map(|it| format!("a circle in {directory}: {it}")));
    }
    ensure!(
        faults.is_empty(),
        "the layers of ARCHITECTURE.md are broken:\n{}",
        faults.join("\n")
    );
    Ok(())
}
