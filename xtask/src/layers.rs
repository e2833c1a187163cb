//! Refuses an import that points up the layers, and `unsafe` outside the module that is meant for it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};

use crate::shell;

struct Crate {
    source: &'static str,
    /// The top-level modules, lowest first. Each may name only those before it.
    layers: &'static [&'static str],
    /// The only module that may say `unsafe`, if there is such a rule.
    unsafe_home: Option<&'static str>,
}

const CRATES: [Crate; 2] = [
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

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for krate in &CRATES {
        let source = shell::root().join(krate.source);
        for file in files(&source)? {
            let name = file.strip_prefix(&source)?;
            let found = krate.faults(name, &fs::read_to_string(&file)?);
            let at = Path::new(krate.source).join(name);
            let found = found.with_context(|| at.display().to_string())?;
            faults.extend(found.iter().map(|it| format!("{}:{it}", at.display())));
        }
    }
    ensure!(
        faults.is_empty(),
        "the layers of ARCHITECTURE.md are broken:\n{}",
        faults.join("\n")
    );
    Ok(())
}

fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if path.extension().is_some_and(|it| it == "rs") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

impl Crate {
    /// What is wrong in the file `name`, each after its line's number.
    fn faults(&self, name: &Path, code: &str) -> Result<Vec<String>> {
        let name = name.with_extension("");
        let module: Vec<_> = name.iter().filter(|part| *part != "mod").collect();
        let layer = &*module.first().context("not a module")?.to_string_lossy();
        let rank = (self.layers.iter().position(|it| *it == layer))
            .with_context(|| format!("`{layer}` has no place in xtask/src/layers.rs"))?;
        let tokens = code.parse().map_err(|error| anyhow!("{error}"))?;
        let mut uses = Uses::default();
        uses.walk(tokens, module.len());

        let line = |ident: &Ident| ident.span().start().line;
        let above = &self.layers[rank + 1..];
        let mut faults: Vec<_> = (uses.modules.iter())
            .filter(|used| above.iter().any(|name| *used == name))
            .map(|used| format!("{}: `{layer}` uses `{used}`, which is above it", line(used)))
            .collect();
        if let Some(home) = self.unsafe_home.filter(|home| *home != layer) {
            let fault = |word| format!("{}: `unsafe` belongs in `{home}`", line(word));
            faults.extend(uses.unsafe_words.iter().map(fault));
        }
        Ok(faults)
    }
}

/// Found in tokens and not in a syntax tree, so that the arguments of macros count too.
#[derive(Default)]
struct Uses {
    /// Each name that a path takes from the crate's root.
    modules: Vec<Ident>,
    unsafe_words: Vec<Ident>,
}

impl Uses {
    /// `depth` is the number of `super`s that lead from these tokens to the crate's root.
    fn walk(&mut self, tokens: TokenStream, depth: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Ident(word) if word == "unsafe" => self.unsafe_words.push(word.clone()),
                TokenTree::Ident(word) if word == "crate" => self.path(&tokens[at + 1..], 0),
                TokenTree::Ident(word) if word == "super" && depth > 0 => {
                    self.path(&tokens[at + 1..], depth - 1);
                }
                TokenTree::Group(group) => {
                    let is_module = matches!(&tokens[..at], [.., TokenTree::Ident(word), TokenTree::Ident(_)] if word == "mod");
                    self.walk(group.stream(), depth + usize::from(is_module));
                }
                _ => {}
            }
        }
    }

    /// Follows the rest of a path, from a module that is `depth` below the root.
    fn path(&mut self, rest: &[TokenTree], depth: usize) {
        if let [TokenTree::Punct(colon), TokenTree::Punct(_), rest @ ..] = rest
            && colon.as_char() == ':'
        {
            self.segment(rest, depth);
        }
    }

    fn segment(&mut self, tokens: &[TokenTree], depth: usize) {
        match tokens {
            [TokenTree::Ident(word), rest @ ..] if word == "super" && depth > 0 => {
                self.path(rest, depth - 1);
            }
            [TokenTree::Ident(name), ..] if depth == 0 => self.modules.push(name.clone()),
            [TokenTree::Group(list), ..] if list.delimiter() == Delimiter::Brace => {
                let list: Vec<_> = list.stream().into_iter().collect();
                let is_comma = |it: &_| matches!(it, TokenTree::Punct(it) if it.as_char() == ',');
                for item in list.split(is_comma) {
                    self.segment(item, depth);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(name: &str, code: &str) -> Vec<String> {
        CRATES[0].faults(Path::new(name), code).unwrap()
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
        let error = CRATES[0].faults(Path::new("util.rs"), "").unwrap_err();
        assert!(error.to_string().contains("`util` has no place"));
    }
}
