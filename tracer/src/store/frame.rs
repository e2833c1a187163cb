//! What is appended to a file.

use jiff::Timestamp;

use crate::model::Name;

/// One interval, compressed.
pub struct Frame {
    pub bytes: Vec<u8>,
    pub end: Timestamp,
    pub run_id: Name,
    pub seq: u64,
}
