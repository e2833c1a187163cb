//! The order of each crate's top-level modules, and where `unsafe` belongs.

use anyhow::{Context, Result};

use super::source::File;

pub struct Crate {
    pub source: &'static str,
    /// The top-level modules, lowest first. Each may name only those before it.
    layers: &'static [&'static str],
    /// The only module that may say `unsafe`, if there is such a rule.
    unsafe_home: Option<&'static str>,
}

pub const CRATES: [Crate; 2] = [
    Crate {
        source: "tracer/src",
        layers: &[
            "sys",
            "text",
            "input",
            "host",
            "worker",
            "perf",
            "counter",
            "tracepoint",
            "stack",
            "disasm",
            "dump",
            "capture",
            "source",
            "sink",
            "render",
            "store",
            "export",
            "tui",
            "cli",
            "fuzz",
            "lib",
            "main",
        ],
        unsafe_home: Some("sys"),
    },
    Crate {
        source: "tracer-ebpf/src",
        layers: &[
            "config",
            "atomic",
            "atomic_old",
            "maps",
            "kernel",
            "slot",
            "cpu",
            "features",
            "hooks",
            "main",
        ],
        unsafe_home: None,
    },
];

impl Crate {
    /// What is wrong in a file, each after its line's number.
    pub fn faults(&self, file: &File) -> Result<Vec<String>> {
        let layer = file.module.first().map_or("lib", String::as_str);
        let rank = (self.layers.iter().position(|it| *it == layer))
            .with_context(|| format!("`{layer}` has no place in xtask/src/layers/order.rs"))?;
        let mut faults = Vec::new();
        for mention in &file.mentions {
            if let Some(used) = mention.path.first()
                && self.layers[rank + 1..].contains(&used.as_str())
            {
                let line = mention.line;
                faults.push(format!(
                    "{line}: `{layer}` uses `{used}`, which is above it"
                ));
            }
        }
        if let Some(home) = self.unsafe_home.filter(|home| *home != layer) {
            let fault = |line| format!("{line}: `unsafe` belongs in `{home}`");
            faults.extend(file.unsafe_lines.iter().map(fault));
        }
        Ok(faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(name: &str, code: &str) -> Vec<String> {
        CRATES[0].faults(&File::parse(name, code).unwrap()).unwrap()
    }

    #[test]
    fn a_path_that_points_up_is_refused_however_it_is_spelled() {
        for (name, code) in [
            ("perf/row.rs", "use crate::cli::Flags;"),
            ("perf/row.rs", "use crate::{text::inert, cli};"),
            ("perf/row.rs", "use super::super::cli;"),
            ("perf/row.rs", "use super::{super::cli, Row};"),
            ("perf/mod.rs", "use super::cli;"),
            ("perf/mod.rs", "mod tests { use super::super::cli; }"),
            (
                "perf/row.rs",
                "fn f() { println!(\"{}\", crate::cli::NAME); }",
            ),
        ] {
            let expected = ["1: `perf` uses `cli`, which is above it"];
            assert_eq!(faults(name, code), expected, "{code}");
        }
    }

    #[test]
    fn paths_that_point_down_or_stay_in_the_module_pass() {
        let code = "use crate::{host, text::store}; use super::store; pub(crate) fn cli() {}
            // crate::cli is unsafe
            mod tests { use super::super::store; }";
        assert_eq!(faults("perf/row.rs", code), [""; 0]);
    }

    #[test]
    fn unsafe_is_refused_outside_sys() {
        let code = "\nfn f() { unsafe { g() } }";
        assert_eq!(
            faults("host/task.rs", code),
            ["2: `unsafe` belongs in `sys`"]
        );
        assert_eq!(faults("sys/bpf.rs", code), [""; 0]);
    }

    #[test]
    fn a_new_module_must_be_given_a_place() {
        let error = CRATES[0]
            .faults(&File::parse("util.rs", "").unwrap())
            .unwrap_err();
        assert!(error.to_string().contains("`util` has no place"));
    }
}
