//! The input of a report's page.

use crate::analysis::Summary;
use crate::model::Selection;
use crate::render::findings::{Invocation, Verdict};

/// All that a page is made from, but for the history.
pub struct Sources<'a> {
    pub summary: &'a Summary,
    pub selection: &'a Selection,
    pub verdict: &'a Verdict<'a>,
    pub invocation: &'a Invocation,
}
