//! A stack in JSON: its frames' names, and their lines beside them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Frame, Name, SourceLine, Symbol, frame};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct Frames {
    /// Outermost first.
    pub frames: Vec<Name>,
    /// For each frame its `file:line`, or null. It is left out if all are null. A Python frame has its line in its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Option<String>>,
}

pub fn line_of(frame: &Frame) -> Option<String> {
    frame.line().map(SourceLine::to_string)
}

pub fn frame_of(name: Name, line: Option<&str>) -> Frame {
    Frame::from(Symbol {
        name,
        source: line.and_then(SourceLine::parse),
        ..Symbol::default()
    })
}

impl Frames {
    pub fn new(frames: &[Frame]) -> Self {
        let has_lines = frames.iter().any(|frame| frame.line().is_some());
        Self {
            frames: frame::names(frames),
            lines: frames.iter().filter(|_| has_lines).map(line_of).collect(),
        }
    }

    pub fn into_model(self) -> Vec<Frame> {
        let line = |depth: usize| self.lines.get(depth)?.as_deref();
        let frames = self.frames.iter().enumerate();
        frames
            .map(|(depth, name)| frame_of(name.clone(), line(depth)))
            .collect()
    }
}
