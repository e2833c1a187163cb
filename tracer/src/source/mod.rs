//! Where intervals come from. Each source yields the model.

pub mod live;
mod rows;
