//! Symbols as their authors wrote them.

use std::fmt;
use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use regex_lite::Regex;

/// A level of templates takes about six of these.
const MAX_RECURSION: u32 = 1024;
/// A short symbol can stand for a name of gigabytes.
const MAX_NAME_BYTES: usize = 16 << 10;

/// Only what is marked as mangled is decoded: to the C++ rules, a C function `b` is the type `bool`.
pub fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let cpp = symbol
        .starts_with("_Z")
        .then(|| cpp(symbol).or_else(|| gccs_cpp(symbol)));
    // glibc's debug files name each function by its internal alias.
    cpp.flatten()
        .unwrap_or_else(|| symbol.trim_start_matches("__GI_").to_owned())
}

fn cpp(symbol: &str) -> Option<String> {
    let parsing = ParseOptions::default().recursion_limit(MAX_RECURSION);
    let symbol = Symbol::new_with_options(symbol, &parsing).ok()?;
    let mut name = Bounded::default();
    let printing = DemangleOptions::new().recursion_limit(MAX_RECURSION);
    match symbol.structured_demangle(&mut name, &printing) {
        Ok(()) => Some(name.0),
        Err(_) if name.is_full() => Some(name.0 + "…"),
        Err(_) => None,
    }
}

/// GCC writes `T::value` as `sr`, any type and a name, and the library takes only some types there. A cast
/// has the same parts, so this has it read one, and puts the words back.
fn gccs_cpp(symbol: &str) -> Option<String> {
    const CAST: &str = "reinterpret_cast<";
    static SCOPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"sr(St\d|N|\d)").expect("it is valid"));
    let mut name = cpp(&SCOPE.replace_all(symbol, "rc$1"))?;
    while let Some(start) = name.rfind(CAST) {
        let rest = &name[start + CAST.len()..];
        let (scope, rest) = rest.split_at(end_of_group(rest, '<', '>')?);
        let rest = rest.strip_prefix(">(")?;
        let (member, rest) = rest.split_at(end_of_group(rest, '(', ')')?);
        name = format!(
            "{}{}::{member}{}",
            &name[..start],
            scope.trim_end(),
            &rest[1..]
        );
    }
    Some(name)
}

/// Where the bracket is that closes one which opened just before `text`.
fn end_of_group(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 1;
    text.find(|it| {
        depth += i32::from(it == open) - i32::from(it == close);
        depth == 0
    })
}

#[derive(Default)]
struct Bounded(String);

impl Bounded {
    fn is_full(&self) -> bool {
        self.0.len() >= MAX_NAME_BYTES
    }
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        match self.is_full() {
            true => Err(fmt::Error),
            false => self.0.write_str(text),
        }
    }
}

#[test]
fn only_mangled_names_change() {
    let names = [
        "b",
        "_ZN2db4waitEi",
        "_ZN3std6thread5sleep17h0123456789abcdefE",
        "__GI___poll",
    ];
    assert_eq!(
        names.map(demangle),
        ["b", "db::wait(int)", "std::thread::sleep", "__poll"]
    );
}

#[test]
fn a_name_that_doubles_at_each_level_is_cut() {
    // `f(P<int, int>, P<P<int, int>, P<int, int>>, …)`, in which each type is a pair of the one before.
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
    let pairs = String::from_iter(digits.map(|last| format!("S_IS{last}_S{last}_E")));
    let name = demangle(&format!("_Z1f1PIiiE{pairs}"));
    assert!(
        name.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >, ") && name.ends_with('…')
    );
    assert!(name.len() < MAX_NAME_BYTES + 100);
}
