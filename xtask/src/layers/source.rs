//! Finds the paths that a file of Rust names. It reads tokens and not a syntax tree, so that the arguments of macros count too.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};

use crate::shell;

/// A path from the crate's root. One that starts with any other word than `crate` or `super` is taken to start in its own module.
pub type Segments = Vec<String>;

pub struct Mention {
    pub path: Segments,
    pub line: usize,
    pub is_in_test: bool,
}

#[derive(Default)]
pub struct File {
    /// Its path below `src`.
    pub name: String,
    pub module: Segments,
    pub mentions: Vec<Mention>,
    /// What each name that it imports stands for, outside its tests.
    pub imports: HashMap<String, Segments>,
    pub unsafe_lines: Vec<usize>,
}

/// Every file of a crate. `directory` is its `src`, from the top of the checkout.
pub fn read(directory: &str) -> Result<Vec<File>> {
    let directory = shell::root().join(directory);
    let parse = |path: PathBuf| {
        let name = path.strip_prefix(&directory)?.to_string_lossy();
        File::parse(&name, &fs::read_to_string(&path)?)
    };
    files(&directory)?.into_iter().map(parse).collect()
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

/// Where in a file some tokens are.
#[derive(Clone)]
struct Scope {
    module: Segments,
    is_test: bool,
}

impl File {
    pub fn parse(name: &str, code: &str) -> Result<Self> {
        let parts = name.trim_end_matches(".rs").split('/');
        let parts = parts.filter(|part| *part != "mod" && name != "lib.rs");
        let module: Segments = parts.map(String::from).collect();
        let scope = Scope {
            is_test: module.iter().any(|part| part == "tests"),
            module: module.clone(),
        };
        let mut file = Self {
            name: name.into(),
            module,
            ..Self::default()
        };
        let tokens = code.parse().map_err(|error| anyhow!("{name}: {error}"))?;
        file.walk(tokens, &scope);
        Ok(file)
    }

    fn walk(&mut self, tokens: TokenStream, outer: &Scope) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        // `#[cfg(test)]` changes it until the end of that item.
        let mut scope = outer.clone();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let (before, rest) = tokens.split_at(at);
            at += 1;
            match token {
                TokenTree::Ident(word) if word == "unsafe" => {
                    self.unsafe_lines.push(word.span().start().line);
                }
                TokenTree::Ident(word) if word == "use" => {
                    at += self.path(&rest[1..], scope.module.clone(), &scope, true);
                }
                TokenTree::Ident(_) if is_separator(&rest[1..]) => {
                    at += self.path(rest, scope.module.clone(), &scope, false) - 1;
                }
                TokenTree::Group(group) if is_test_attribute(group) => {
                    scope.is_test = true;
                }
                TokenTree::Group(group) => {
                    let mut inner = scope.clone();
                    if let [.., TokenTree::Ident(word), TokenTree::Ident(name)] = before
                        && word == "mod"
                    {
                        inner.module.push(name.to_string());
                    }
                    self.walk(group.stream(), &inner);
                    if group.delimiter() == Delimiter::Brace {
                        scope.is_test = outer.is_test;
                    }
                }
                _ if is_punct(token, ';') => scope.is_test = outer.is_test,
                _ => {}
            }
        }
    }

    /// Follows the rest of a path, or of each in a list, from the part that is known. Returns how many tokens that took.
    fn path(
        &mut self,
        tokens: &[TokenTree],
        mut path: Segments,
        scope: &Scope,
        is_import: bool,
    ) -> usize {
        let Some(first) = tokens.first() else {
            return 0;
        };
        match first {
            TokenTree::Ident(word) if word == "crate" => path.clear(),
            TokenTree::Ident(word) if word == "super" => _ = path.pop(),
            TokenTree::Ident(word) if word == "self" => {}
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Group(list) if is_import => {
                let list: Vec<_> = list.stream().into_iter().collect();
                for item in list.split(|token| is_punct(token, ',')) {
                    self.path(item, path.clone(), scope, is_import);
                }
                return 1;
            }
            _ if is_punct(first, '*') => path.push("*".into()),
            _ => {}
        }
        if is_separator(&tokens[1..]) {
            return 3 + self.path(&tokens[3..], path, scope, is_import);
        }
        let name = match tokens {
            [_, TokenTree::Ident(word), alias, ..] if word == "as" => Some(alias.to_string()),
            _ => path.last().cloned(),
        };
        if is_import && !scope.is_test {
            self.imports.extend(name.map(|name| (name, path.clone())));
        }
        self.mentions.push(Mention {
            path,
            line: first.span().start().line,
            is_in_test: scope.is_test,
        });
        1
    }
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == character)
}

/// Whether the tokens start with `::`.
fn is_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(first), second, ..]
        if first.as_char() == ':' && first.spacing() == Spacing::Joint && is_punct(second, ':'))
}

fn is_test_attribute(group: &Group) -> bool {
    group.delimiter() == Delimiter::Bracket && group.to_string().replace(' ', "") == "[cfg(test)]"
}
