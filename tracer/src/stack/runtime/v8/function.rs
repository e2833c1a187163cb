//! Reads a function's name and its script, and makes a frame of them.

use serde::{Deserialize, Serialize};
use tracer_common::v8::{self, FunctionId, SCRIPT_SOURCE, SHARED_DATA};

use super::heap::Heap;
use super::positions::{Lines, Positions};
use crate::model::{Frame, Layer, Name, SourceLine, Symbol, TOP_LEVEL};

const SCRIPT_NAME: u32 = 16;
const SCRIPT_LINE_OFFSET: u32 = 24;
const SCOPE_VARIABLE_COUNT: u32 = 24;
/// Bits of a scope's flags, which say what fields it has.
const HAS_CLASS_VARIABLE: u64 = 1 << 10;
const HAS_NAME: u64 = 3 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;
/// From this many on, a scope has one pointer to a table in place of its variables' names.
const MANY_VARIABLES: u32 = 75;

/// Longer ones are cut.
const MAX_NAME_CHARACTERS: u32 = 1 << 10;
const MAX_SOURCE_CHARACTERS: u32 = 64 << 20;

/// The function that has this `SharedFunctionInfo` now.
pub fn function_at(heap: &Heap, shared: u64) -> Option<v8::Function> {
    let mut id = FunctionId::default();
    heap.layout.hooks.identify(heap, shared, &mut id)?;
    Some(v8::Function { id, shared })
}

/// A function's `SharedFunctionInfo`, if that is still where the sample found it.
pub fn unmoved(heap: &Heap, function: v8::Function) -> Option<u64> {
    (function_at(heap, function.shared)? == function).then_some(function.shared)
}

/// The positions of a `BytecodeArray`. Some of Node's own functions have none.
pub fn bytecode_positions(heap: &Heap, bytecode: u64) -> Option<Positions> {
    let table = heap.get(bytecode, heap.layout.bytecode_positions)?;
    Positions::decode(&heap.byte_array(table)?)
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Empty if it has none.
    name: String,
    /// Its offset in its script.
    start: u32,
    pub positions: Positions,
}

impl Function {
    pub fn read(heap: &Heap, function: v8::Function) -> Option<Self> {
        let (layout, shared) = (heap.layout, unmoved(heap, function)?);
        let (name, start) = match function.id.literal {
            0 => (String::new(), 0),
            _ => name_and_start(heap, heap.get(shared, layout.shared_scope)?)?,
        };
        let data = heap.get(shared, SHARED_DATA)?;
        let bytecode = match heap.of_type(data, layout.code_type) {
            Some(baseline) => heap.get(baseline, layout.hooks.code_data)?,
            None => data,
        };
        Some(Self {
            name,
            start,
            positions: bytecode_positions(heap, bytecode).unwrap_or_default(),
        })
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.positions.size()
    }

    /// At an offset in the script, if that is known. One before the function stands for its start.
    pub fn frame(&self, script: &Script, offset: Option<u32>) -> Frame {
        let place = |line: Option<u32>| match line {
            Some(line) => format!("{}:{line}", script.file()),
            None => script.file().into(),
        };
        // Only their lines tell a file's nameless functions apart. Node makes one of each CommonJS module.
        let (name, first_line) = match (&*self.name, self.start) {
            ("", 0) => (TOP_LEVEL, None),
            ("", start) => ("<anonymous>", script.line(start)),
            (name, _) => (name, None),
        };
        let line = offset.and_then(|offset| script.line(offset.max(self.start)));
        Frame::from(Symbol {
            name: format!("{name} ({})", place(line)).into(),
            interpreted_function: Some(format!("{name} ({})", place(first_line)).into()),
            source: line.map(|line| SourceLine {
                path: script.path.clone(),
                line,
            }),
            layer: script.layer(),
            ..Symbol::default()
        })
    }
}

/// From the `ScopeInfo` that a function has once it is compiled. Its fields follow those of its variables.
fn name_and_start(heap: &Heap, scope: u64) -> Option<(String, u32)> {
    let (layout, scope) = (
        heap.layout.scope,
        heap.of_type(scope, heap.layout.scope_type)?,
    );
    let flags = heap.get(scope, layout.flags)?;
    let variables = u32::from(u16::try_from(heap.integer(scope, SCOPE_VARIABLE_COUNT)?).ok()?);
    let names = if variables < MANY_VARIABLES {
        variables
    } else {
        1
    };
    let mut next = layout.variables + 8 * (names + variables);
    let mut field = |flag: u64, bytes: u32| {
        (flags & flag != 0).then(|| {
            next += bytes;
            next - bytes
        })
    };
    field(HAS_CLASS_VARIABLE, 8);
    // The second is what the parser made of an assignment, such as `Shop.prototype.pay`.
    let mut name = String::new();
    for offset in [field(HAS_NAME, 16), field(HAS_INFERRED_NAME, 8)] {
        if let Some(offset) = offset.filter(|_| name.is_empty()) {
            name = heap.text(heap.get(scope, offset)?, MAX_NAME_CHARACTERS)?;
        }
    }
    let start = heap.integer(scope, layout.position.unwrap_or(next))?;
    // The function that Node wraps around a module starts before its source.
    Some((name, u32::try_from(start).unwrap_or(0)))
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    path: Name,
    /// What its first line is called, less one.
    line_offset: i32,
    lines: Option<Lines>,
}

impl Script {
    /// That of a function.
    pub fn read(heap: &Heap, function: v8::Function) -> Option<Self> {
        let script = heap.layout.hooks.script(heap, unmoved(heap, function)?)?;
        let name = heap.text(heap.get(script, SCRIPT_NAME)?, MAX_NAME_CHARACTERS)?;
        Some(Self {
            path: name.strip_prefix("file://").unwrap_or(&name).into(),
            line_offset: heap.integer(script, SCRIPT_LINE_OFFSET)?,
            lines: Self::read_lines(heap, heap.get(script, SCRIPT_SOURCE)?),
        })
    }

    fn read_lines(heap: &Heap, source: u64) -> Option<Lines> {
        let (length, mut lines) = (heap.string_length(source)?, Lines::default());
        let length = length.min(MAX_SOURCE_CHARACTERS);
        heap.read_string(source, length, &mut |block| lines.extend(block))?;
        Some(lines)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.path.len() + self.lines.as_ref().map_or(0, Lines::size)
    }

    fn line(&self, offset: u32) -> Option<u32> {
        (self.lines.as_ref()?.line(offset)? + 1).checked_add_signed(self.line_offset)
    }

    /// The end of the path. That of a package's file starts with the package, which tells one `index.js` from another.
    fn file(&self) -> &str {
        match self.path.rsplit_once("node_modules/") {
            Some((_, in_package)) => in_package,
            None if self.path.is_empty() => "<eval>",
            None if self.layer() == Layer::System => &self.path,
            None => self.path.rsplit('/').next().unwrap_or_default(),
        }
    }

    fn layer(&self) -> Layer {
        match () {
            () if self.path.starts_with("node:") => Layer::System,
            () if self.path.contains("node_modules/") => Layer::Package,
            () => Layer::Program,
        }
    }
}
