//! What `why` learns from a stack's shape.

use crate::model::Layer;
use crate::model::event::{Caller, Shape};
use crate::stack::Location;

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
