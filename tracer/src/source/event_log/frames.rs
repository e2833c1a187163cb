//! What `why` keeps of a stack, and what it learns from the stack's shape.

use crate::model::Layer;
use crate::model::event::{Caller, Shape};
use crate::perf::maps::MappedFile;
use crate::stack::Location;

/// An interpreter's own frames change as it specialises code, and would split one wait into several.
/// Those of running code that are inside the last interpreted frame stay, since they tell what it is busy with.
pub fn without_interpreter(frames: &[Location], is_running: bool) -> Vec<Location> {
    fn file(frame: &Location) -> Option<&MappedFile> {
        match frame {
            Location::File { place, .. } => Some(&place.0),
            _ => None,
        }
    }
    let inner = frames
        .iter()
        .position(Location::is_interpreted)
        .unwrap_or(frames.len());
    let interpreter = frames[inner..].iter().find_map(file);
    let is_kept = |(depth, frame): &(usize, &Location)| {
        (is_running && *depth < inner) || interpreter.is_none() || file(frame) != interpreter
    };
    (frames.iter().enumerate().filter(is_kept))
        .map(|(_, frame)| frame.clone())
        .collect()
}

/// The depth counts the program's own frames, since a library's say only which call it made.
pub fn shape(frames: &[Location], sp: u64) -> Shape {
    let interpreted = frames.iter().find(|frame| frame.is_interpreted());
    let caller = match interpreted.map(Location::layer) {
        Some(Layer::System) => Caller::InterpretedLibrary,
        Some(_) => Caller::InterpretedProgram,
        None if frames
            .iter()
            .any(|frame| matches!(frame, Location::Jit { .. })) =>
        {
            Caller::Jit
        }
        None => Caller::Native,
    };
    let is_own = |frame: &&Location| {
        frame.layer() > Layer::System && frame.is_interpreted() == interpreted.is_some()
    };
    let depth = match caller {
        Caller::Jit => !sp,
        _ => frames.iter().filter(is_own).count() as u64,
    };
    Shape { depth, caller }
}
