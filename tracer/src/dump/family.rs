//! A family as a dump has it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::model::{self, Pid, Relation};

/// The process that this one belongs with. It is left out for one that stands alone.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Family<'a> {
    /// The head of the family: an ancestor that lasts.
    pid: u32,
    comm: Option<Text<'a>>,
    /// worker: the head forked it, and it has not called exec. short_lived: it lives under a second.
    /// sibling: the head started several of its name.
    tie: Text<'a>,
}

impl<'a> Family<'a> {
    pub fn new(family: &'a model::Family) -> Self {
        Self {
            pid: family.pid.0,
            comm: family.comm.as_ref().map(Text::from),
            tie: family.relation.word().into(),
        }
    }

    /// A tie that a later release adds is no tie.
    pub fn into_model(self) -> Option<model::Family> {
        Some(model::Family {
            pid: Pid(self.pid),
            relation: Relation::ALL
                .into_iter()
                .find(|it| it.word() == &*self.tie)?,
            comm: self.comm.map(Text::into_name),
        })
    }
}
