//! Finds files that import each other in a circle.
//!
//! A file uses the one that defines what it names, whichever module passes the name on.
//! So a parent that only declares and re-exports its children is in no circle. Tests don't count.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::source::File;

/// An import such as `use anyhow::anyhow` leads back to itself.
const MAX_REEXPORTS: usize = 16;

/// For each file, those that it uses, with the first line that does.
type Uses = Vec<BTreeMap<usize, usize>>;

/// The shortest circle through each file that is in one, such as `a.rs:3 > b.rs:7 > a.rs`.
pub fn among(files: &[File]) -> Vec<String> {
    let (uses, mut told) = (uses(files), HashSet::new());
    let mut circles = Vec::new();
    for start in 0..files.len() {
        if let Some(circle) = shortest_circle(&uses, start).filter(|_| !told.contains(&start)) {
            let step =
                |pair: &[usize]| format!("{}:{} > ", files[pair[0]].name, uses[pair[0]][&pair[1]]);
            circles.push(circle.windows(2).map(step).collect::<String>() + &files[start].name);
            told.extend(circle);
        }
    }
    circles
}

fn uses(files: &[File]) -> Uses {
    let modules = files.iter().map(|file| &file.module[..]).zip(0..).collect();
    let mut uses = vec![BTreeMap::new(); files.len()];
    for (user, file) in files.iter().enumerate() {
        for mention in file.mentions.iter().filter(|it| !it.is_in_test) {
            if let Some(used) = home(files, &modules, &mention.path).filter(|&it| it != user) {
                uses[user].entry(used).or_insert(mention.line);
            }
        }
    }
    uses
}

/// The file that defines what a path names. `None` for a module, and for what another crate defines.
fn home(files: &[File], modules: &HashMap<&[String], usize>, path: &[String]) -> Option<usize> {
    let (mut path, mut importer) = (path.to_vec(), None);
    for _ in 0..MAX_REEXPORTS {
        let mut depths = (0..path.len()).rev();
        let (depth, file) =
            depths.find_map(|depth| Some((depth, *modules.get(&path[..depth])?)))?;
        let import = files[file]
            .imports
            .get(&path[depth])
            .filter(|it| **it != path);
        let Some(import) = import.filter(|_| path[depth] != "*") else {
            // An import that leads to no other file is of another crate.
            let is_item = !modules.contains_key(&path[..]) && importer != Some(file);
            return is_item.then_some(file);
        };
        (path, importer) = ([import, &path[depth + 1..]].concat(), Some(file));
    }
    None
}

/// It starts and ends with `start`.
fn shortest_circle(uses: &Uses, start: usize) -> Option<Vec<usize>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), HashSet::new());
    while let Some(way) = ways.pop_front() {
        for &next in uses[*way.last()?].keys().filter(|&&next| seen.insert(next)) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            ways.push_back(longer);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circles(files: &[(&str, &str)]) -> Vec<String> {
        let parse = |(name, code): &(&str, &str)| File::parse(name, code).unwrap();
        among(&files.iter().map(parse).collect::<Vec<_>>())
    }

    #[test]
    fn a_circle_is_found_however_its_paths_are_spelled() {
        let parent = ("m/mod.rs", "mod a; mod b; pub use self::a::{A as Alias};");
        for code in [
            "use super::a::A;",
            "use super::Alias;",
            "use super::a::*;",
            "use crate::m::{self, b}; fn f() { m::Alias::new() }",
            "fn f() { println!(\"{}\", crate::m::a::A); }",
            "#[cfg(test)] use std::io; use super::a::A;",
            "mod inner { use super::super::a::A; }",
        ] {
            let found = circles(&[("m/a.rs", "\nuse super::b::B;"), ("m/b.rs", code), parent]);
            assert_eq!(found, ["m/a.rs:2 > m/b.rs:1 > m/a.rs"], "{code}");
        }
    }

    #[test]
    fn a_parent_is_in_a_circle_only_if_a_child_uses_what_it_defines() {
        let with_child = |code| {
            let parent = "mod a; mod b; pub use a::A; pub use b::B; use std::io; pub struct Own;";
            circles(&[("m/a.rs", code), ("m/b.rs", ""), ("m/mod.rs", parent)])
        };
        assert_eq!(with_child("use super::{B, io};"), [""; 0]);
        assert_eq!(
            with_child("use super::Own;"),
            ["m/a.rs:1 > m/mod.rs:1 > m/a.rs"]
        );
    }

    #[test]
    fn a_long_circle_is_told_once_and_tests_make_none() {
        let with_last = |code| {
            let (a, b) = ("use crate::b::B;", "use crate::c::C;");
            circles(&[
                ("a.rs", a),
                ("b.rs", b),
                ("c.rs", code),
                ("c/tests.rs", "use crate::a::A;"),
            ])
        };
        assert_eq!(
            with_last("use crate::a::A;"),
            ["a.rs:1 > b.rs:1 > c.rs:1 > a.rs"]
        );
        assert_eq!(
            with_last("#[cfg(test)] mod more { use crate::a::A; }"),
            [""; 0]
        );
        assert_eq!(with_last("use tests::fixture;"), [""; 0]);
    }
}
