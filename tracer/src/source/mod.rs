//! Where intervals come from. Each source yields the model.

pub mod event_log;
pub mod live;
pub mod lookout;
pub mod profile;
pub mod recorded;
mod rows;
pub mod stored;
