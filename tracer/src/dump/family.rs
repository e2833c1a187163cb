//! A family as a dump has it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model;

/// The process that this one belongs with. It is left out for one that stands alone.
#[derive(Serialize, JsonSchema)]
pub struct Family<'a> {
    /// The head of the family: an ancestor that lasts.
    pid: u32,
    comm: Option<&'a str>,
    /// worker: the head forked it, and it has not called exec. short_lived: it lives under a second.
    /// sibling: the head started several of its name.
    tie: &'a str,
}

impl<'a> Family<'a> {
    pub fn new(family: &'a model::Family) -> Self {
        Self {
            pid: family.pid.0,
            comm: family.comm.as_deref(),
            tie: family.tie.word(),
        }
    }
}
