//! A named frame of a stack, and which of a stack's frames tell most.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Name;

/// The name that every interpreter's frame has for the code of a file that is outside its functions.
pub const TOP_LEVEL: &str = "<module>";

/// Whose code a frame is in, from the farthest from a program's author to the nearest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub enum Layer {
    Kernel,
    /// The C library, or a language's standard library.
    System,
    /// A package that was installed for an interpreter.
    Package,
    #[default]
    Program,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    /// As the compiler or the interpreter had it.
    pub path: Name,
    pub line: u32,
}

impl Display for SourceLine {
    /// Such as `pool.c:33`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let file = self.path.rsplit('/').next().unwrap_or_default();
        write!(f, "{file}:{}", self.line)
    }
}

impl SourceLine {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (path, line) = text.rsplit_once(':')?;
        Some(Self {
            path: path.into(),
            line: line.parse().ok()?,
        })
    }
}

/// A file of machine code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binary {
    pub path: Name,
    pub build_id: Option<Name>,
}

/// What a frame lacks, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lack {
    /// Its file could not be read.
    File(Name),
    /// Its file has no symbol there.
    Name(Name),
    /// Its file has debug data, which could not be read. So it also lacks the calls that were inlined in it.
    Line(Name),
}

/// What is known of a frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symbol {
    /// Its function, or `file+0x…` if that is not known. An interpreter's is `function (file:line)`.
    pub name: Name,
    pub source: Option<SourceLine>,
    /// Only an interpreter's frame has this: its name without the line.
    pub interpreted_function: Option<Name>,
    pub layer: Layer,
    pub is_inlined: bool,
    pub binary: Option<Binary>,
    pub lack: Option<Lack>,
}

/// It is cheap to clone. It is shown with its line, and is its bare name as a `str`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame(Arc<Symbol>);

impl Frame {
    pub fn symbol(&self) -> &Symbol {
        &self.0
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// The same for each line of one function.
    pub fn function(&self) -> &Name {
        (self.0.interpreted_function.as_ref()).unwrap_or(&self.0.name)
    }

    pub fn layer(&self) -> Layer {
        self.0.layer
    }

    pub fn is_interpreted(&self) -> bool {
        self.0.interpreted_function.is_some()
    }

    /// Its line, unless its name has that.
    pub fn line(&self) -> Option<&SourceLine> {
        self.0.source.as_ref().filter(|_| !self.is_interpreted())
    }

    /// Whether it is a function's name, and not an address or a mark such as `[truncated]`.
    pub fn is_named(&self) -> bool {
        !self.contains("+0x") && !self.starts_with('[') && &**self != "_start"
    }
}

impl From<Symbol> for Frame {
    fn from(symbol: Symbol) -> Self {
        Self(symbol.into())
    }
}

impl From<Name> for Frame {
    fn from(name: Name) -> Self {
        Self::from(Symbol {
            name,
            ..Symbol::default()
        })
    }
}

impl From<String> for Frame {
    fn from(name: String) -> Self {
        Name::from(name).into()
    }
}

impl From<&str> for Frame {
    fn from(name: &str) -> Self {
        Name::from(name).into()
    }
}

impl Deref for Frame {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.name
    }
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), self.line().map(|source| source.line)).hash(state);
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line() {
            Some(line) => write!(f, "{} ({line})", self.name()),
            None => f.write_str(self),
        }
    }
}

pub fn no_stack(reason: &str) -> Vec<Frame> {
    vec![format!("[no stack: {reason}]").into()]
}

/// Stacks with equal names went through the same functions, if not through the same lines.
pub fn names(frames: &[Frame]) -> Vec<Name> {
    frames.iter().map(|frame| frame.name().clone()).collect()
}

/// The frames that tell most, innermost first: an interpreter's if it has any, and the program's before a library's.
fn telling(frames: &[Frame]) -> Vec<&Frame> {
    // A script that only starts a package's main loop tells nothing.
    let is_deep = frames.iter().filter(|frame| frame.is_interpreted()).count() > 8;
    let is_launcher = |frame: &Frame| is_deep && frame.starts_with(TOP_LEVEL);
    let named = || (frames.iter().rev()).filter(|frame| frame.is_named() && !is_launcher(frame));
    let rank = |frame: &Frame| (frame.is_interpreted(), frame.layer());
    let best = named().map(rank).max();
    named().filter(|frame| Some(rank(frame)) == best).collect()
}

/// The library's function that the program called, such as `epoll_wait`.
pub fn library_call(frames: &[Frame]) -> Option<&Frame> {
    let is_native_library =
        |frame: &&Frame| frame.layer() <= Layer::System && !frame.is_interpreted();
    let inner = frames.iter().rev().take_while(is_native_library);
    let inner = inner.take_while(|frame| !frame.starts_with("__libc_start"));
    inner.filter(|frame| frame.is_named()).last()
}

/// Where in the code a stack is: up to `most` frames, innermost first. An interpreter's frame needs no callers.
pub fn place(frames: &[Frame], most: usize) -> Vec<&Frame> {
    let mut telling = telling(frames);
    let has_caller = frames.iter().any(|frame| frame.layer() > Layer::System);
    match telling.first() {
        Some(first) if first.is_interpreted() => telling.truncate(1),
        Some(first) if first.layer() <= Layer::System && has_caller => {
            return Vec::from_iter(library_call(frames));
        }
        _ => telling.truncate(most),
    }
    telling
}

/// Such as `flush (log.c:12) < run < main`.
pub fn place_words(frames: &[Frame], most: usize) -> String {
    let words = place(frames, most).into_iter().enumerate();
    let words = words.map(|(depth, frame)| match depth {
        0 => frame.to_string(),
        _ => frame.name().to_string(),
    });
    words.collect::<Vec<_>>().join(" < ")
}
