//! Where intervals come from. Each source yields the model.

pub mod event_log;
pub mod flight_recorder;
pub mod live;
mod objects;
pub mod profile;
pub mod recorded;
mod rows;
pub mod stacks;
pub mod stored;
