//! Where each version of CPython keeps its frames, on 64-bit Linux.

use object::{Object, ObjectSegment, ObjectSymbol};
use serde::{Deserialize, Serialize};
use tracer_common::abi::ABSENT;
use tracer_common::python::Interpreter;

use crate::stack::elf::Elf;
use crate::worker::pod;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Layout {
    /// The `y` of 3.y.
    pub(super) minor: u8,
    /// Its `main` is an address in the file, until a process's bias is added.
    #[serde(with = "pod")]
    pub(super) interpreter: Interpreter,
    pub(super) code_instructions: u32,
    /// The address and the size of `_PyRuntime`. The only futexes in it are the GIL's.
    pub(super) state: [u64; 2],
}

const V3_10: Layout = Layout {
    minor: 10,
    interpreter: Interpreter {
        main: 40,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame_holder: ABSENT,
        current_frame: 24,
        thread_c_frame: 48,
        c_frame_previous: 8,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 96,
        frame_marker: 0,
        code_name: 112,
        code_file: 104,
        code_first_line: 40,
        code_lines: 120,
        string_starts: [48, 72],
    },
    code_instructions: 0,
    state: [0; 2],
};

const V3_11: Layout = Layout {
    minor: 11,
    interpreter: Interpreter {
        main: 48,
        interpreter_threads: 16,
        thread_next: 8,
        thread_id: 152,
        thread_frame_holder: 56,
        current_frame: 8,
        thread_c_frame: 56,
        c_frame_previous: 16,
        frame_previous: 48,
        frame_code: 32,
        frame_instruction: 56,
        frame_marker: 68,
        code_name: 120,
        code_file: 112,
        code_first_line: 72,
        code_lines: 136,
        string_starts: [48, 72],
    },
    code_instructions: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    interpreter: Interpreter {
        interpreter_threads: 72,
        thread_id: 136,
        current_frame: 0,
        thread_c_frame: ABSENT,
        frame_previous: 8,
        frame_code: 0,
        frame_marker: 70,
        code_first_line: 68,
        string_starts: [40, 56],
        ..V3_11.interpreter
    },
    code_instructions: 192,
    ..V3_11
};

impl Layout {
    /// Fails with the name of a Python that is not known. `address` gives that of an exported symbol.
    pub fn of(elf: &Elf, address: impl Fn(&str) -> Option<u64>) -> Result<Self, String> {
        let word = |address: u64| {
            let bytes = elf
                .segments()
                .find_map(|it| it.data_range(address, 8).ok()?)?;
            Some(u64::from_le_bytes(*bytes.first_chunk()?))
        };
        // `Py_Version` came in 3.11, and `PyIter_Send` in 3.10.
        let [major, minor] = match address("Py_Version").and_then(word) {
            Some(version) => [(version >> 24) as u8, (version >> 16) as u8],
            None if address("PyIter_Send").is_some() => [3, 10],
            None => return Err("a Python older than 3.10".into()),
        };
        let name = format!("Python {major}.{minor}");
        let Some(state) = address("_PyRuntime").filter(|_| major == 3) else {
            return Err(name);
        };
        let published = |place: u64| word(state.wrapping_add(place));
        let layout = match minor {
            // Its objects have a longer header.
            10..=12 if address("_Py_ForgetReference").is_some() => {
                Err(format!("a debugging build of {name}"))
            }
            10 => Ok(V3_10),
            11 => Ok(V3_11),
            12 => Ok(V3_12),
            13 | 14 if published(16) != Some(0) => Err(format!("a free-threaded {name}")),
            13 | 14 => Self::published(minor, published).ok_or(name),
            _ => Err(name),
        };
        let sizes = elf.dynamic_symbols().filter(|it| it.address() == state);
        let size = sizes.map(|it| it.size()).max().unwrap_or(0);
        layout.map(|layout| {
            Self {
                state: [0, size],
                ..layout
            }
            .moved_by(state)
        })
    }

    pub(super) fn moved_by(mut self, bytes: u64) -> Self {
        self.interpreter.main = self.interpreter.main.wrapping_add(bytes);
        self.state[0] = self.state[0].wrapping_add(bytes);
        self
    }

    pub(super) fn is_gil(&self, futex: u64) -> bool {
        futex.wrapping_sub(self.state[0]) < self.state[1]
    }

    /// From 3.13, `_PyRuntime` starts with a table of offsets. The places in that table still vary.
    fn published(minor: u8, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        word(0).filter(|cookie| &cookie.to_le_bytes() == b"xdebugpy")?;
        let offset = |places: [u64; 2]| u32::try_from(word(places[usize::from(minor - 13)])?).ok();
        Some(Self {
            minor,
            interpreter: Interpreter {
                // It follows the head of the list.
                main: u64::from(offset([40, 40])?) + 8,
                interpreter_threads: offset([72, 72])?,
                thread_next: offset([168, 192])?,
                thread_id: offset([192, 216])?,
                thread_frame_holder: ABSENT,
                current_frame: offset([184, 208])?,
                thread_c_frame: ABSENT,
                c_frame_previous: 0,
                frame_previous: offset([232, 256])?,
                frame_code: offset([240, 264])?,
                frame_instruction: offset([248, 272])?,
                frame_marker: offset([264, 288])?,
                code_name: offset([288, 328])?,
                code_file: offset([280, 320])?,
                code_first_line: offset([312, 352])?,
                code_lines: offset([304, 344])?,
                string_starts: V3_12.interpreter.string_starts,
            },
            code_instructions: offset([344, 384])?,
            ..V3_12
        })
    }
}
