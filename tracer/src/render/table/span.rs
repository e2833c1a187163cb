//! What a table is of.

/// Which span of time a table covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Span {
    Interval,
    /// A whole run or recording. It has the average per second too.
    Whole,
}
