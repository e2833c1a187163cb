//! What `tracer stat` prints.

pub mod json;
mod metric;
pub mod table;
