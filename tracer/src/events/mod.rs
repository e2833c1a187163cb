//! Choosing which events to show, and passing them to an output, live or from a file.

pub(crate) mod bystanders;
mod feed;
mod filter;
pub(crate) mod running;

pub(crate) use feed::Feed;
pub(crate) use filter::Filter;
