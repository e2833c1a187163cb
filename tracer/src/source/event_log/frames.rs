//! What `why` keeps of a stack, and what it learns from the stack's shape.

use crate::model::Layer;
use crate::model::event::{Caller, Shape};
use crate::perf::maps::MappedFile;
use crate::stack::Frame;

pub fn is_python(frame: &Frame) -> bool {
    matches!(frame, Frame::Python { .. })
}

/// An interpreter's own frames change as it specialises code, and would split one wait into several.
/// Those of running code that are inside the last Python frame stay, since they tell what it is busy with.
pub fn without_interpreter(frames: &[Frame], is_running: bool) -> Vec<Frame> {
    fn file(frame: &Frame) -> Option<&MappedFile> {
        match frame {
            Frame::File { place, .. } => Some(&place.0),
            _ => None,
        }
    }
    let inner = frames.iter().position(is_python).unwrap_or(frames.len());
    let interpreter = frames[inner..].iter().find_map(file);
    let is_kept = |(depth, frame): &(usize, &Frame)| {
        (is_running && *depth < inner) || interpreter.is_none() || file(frame) != interpreter
    };
    (frames.iter().enumerate().filter(is_kept))
        .map(|(_, frame)| frame.clone())
        .collect()
}

/// The depth counts the program's own frames, since a library's say only which call it made.
pub fn shape(frames: &[Frame], sp: u64) -> Shape {
    let python = frames.iter().find(|frame| is_python(frame));
    let caller = match python.map(Frame::layer) {
        Some(Layer::System) => Caller::PythonLibrary,
        Some(_) => Caller::PythonProgram,
        None if frames
            .iter()
            .any(|frame| matches!(frame, Frame::Jit { .. })) =>
        {
            Caller::Jit
        }
        None => Caller::Native,
    };
    let is_own =
        |frame: &&Frame| frame.layer() > Layer::System && is_python(frame) == python.is_some();
    let depth = match caller {
        Caller::Jit => !sp,
        _ => frames.iter().filter(is_own).count() as u64,
    };
    Shape { depth, caller }
}
