//! Where intervals come from. Each source yields the model.

pub mod live;
pub mod offcpu;
pub mod recorded;
mod rows;
pub mod stored;
