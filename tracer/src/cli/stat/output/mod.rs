//! What `tracer stat` prints.

pub mod json;
pub mod table;
