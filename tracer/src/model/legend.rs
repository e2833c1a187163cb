//! What is known of frames besides their names, and which of a stack's tell most.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Name;

/// Whose code a frame is in, from the farthest from a program's author to the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Kernel,
    /// The C library, or a language's standard library.
    System,
    /// An installed Python package.
    Package,
    Program,
}

#[derive(Clone, Debug, Default)]
pub struct Legend {
    /// Functions that were only seen inlined in others.
    pub inlined: HashSet<Name>,
    /// For each Python frame, its function: the same without the line.
    pub python_functions: HashMap<Name, Name>,
    /// Those that are not the program's own.
    pub layers: HashMap<Name, Layer>,
    /// By path.
    pub unnamed_files: BTreeMap<String, UnnamedFile>,
}

impl Legend {
    pub fn layer(&self, frame: &Name) -> Layer {
        self.layers.get(frame).copied().unwrap_or(Layer::Program)
    }

    pub fn is_python(&self, frame: &Name) -> bool {
        self.python_functions.contains_key(frame)
    }

    /// The frames that tell most, innermost first: Python's if it has any, and the program's before a library's.
    fn telling<'a>(&self, frames: &'a [Name]) -> Vec<&'a str> {
        // A script that only starts a package's main loop tells nothing.
        let is_launcher = |frame: &Name| {
            frame.starts_with("<module>")
                && frames.iter().filter(|frame| self.is_python(frame)).count() > 8
        };
        let named = || {
            frames
                .iter()
                .rev()
                .filter(is_named)
                .filter(|frame| !is_launcher(frame))
        };
        let rank = |frame: &Name| (self.is_python(frame), self.layer(frame));
        let best = named().map(rank).max();
        (named()
            .filter(|frame| Some(rank(frame)) == best)
            .map(|frame| &**frame))
        .collect()
    }

    /// The library's function that the program called, such as `epoll_wait`.
    pub fn call<'a>(&self, frames: &'a [Name]) -> Option<&'a str> {
        let is_native_library =
            |frame: &&Name| self.layer(frame) <= Layer::System && !self.is_python(frame);
        let inner = frames.iter().rev().take_while(is_native_library);
        let inner = inner.take_while(|frame| !frame.starts_with("__libc_start"));
        inner.filter(is_named).last().map(|frame| &**frame)
    }

    /// Such as `flush < run < main`. A Python frame has its line, and needs no callers.
    pub fn place(&self, frames: &[Name], most: usize) -> String {
        let telling = self.telling(frames);
        let has_lines = telling
            .first()
            .is_some_and(|&frame| self.is_python(&frame.into()));
        let is_library = telling
            .first()
            .is_some_and(|&frame| self.layer(&frame.into()) <= Layer::System);
        let has_caller = frames.iter().any(|frame| self.layer(frame) > Layer::System);
        if is_library && !has_lines && has_caller {
            return self.call(frames).unwrap_or_default().into();
        }
        let count = if has_lines { 1 } else { most };
        telling[..count.min(telling.len())].join(" < ")
    }
}

/// A file with frames that have no name.
#[derive(Clone, Debug)]
pub struct UnnamedFile {
    pub reason: String,
    pub frames: usize,
    pub has_some_names: bool,
}

fn is_named(frame: &&Name) -> bool {
    !frame.contains("+0x") && !frame.starts_with('[') && &***frame != "_start"
}
