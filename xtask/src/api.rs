//! Checks the library's public API against the one that was released.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::shell::{self, Run, cargo};

const RELEASED: &str = "tests/data/released/api.txt";

/// A line for each public item, with its signature, and for each trait that a type implements.
pub fn list() -> Result<BTreeSet<String>> {
    let target = shell::target().join("api");
    let mut rustdoc =
        cargo("rustdoc --locked --package tracer --lib --no-default-features --target-dir");
    rustdoc
        .arg(&target)
        .args(["--", "-Zunstable-options", "--output-format=json"]);
    rustdoc.env("RUSTC_BOOTSTRAP", "tracer").run()?;
    let api = public_api::Builder::from_rustdoc_json(target.join("doc/tracer.json"));
    let api = api.omit_blanket_impls(true).build()?;
    Ok(api.items().map(ToString::to_string).collect())
}

pub fn check() -> Result<()> {
    let (released, offered) = (fs::read_to_string(shell::root().join(RELEASED))?, list()?);
    let gone: Vec<_> = released
        .lines()
        .filter(|line| !offered.contains(*line))
        .collect();
    ensure!(
        gone.is_empty(),
        "these were released, and are gone or changed:\n{}",
        gone.join("\n")
    );
    Ok(())
}
