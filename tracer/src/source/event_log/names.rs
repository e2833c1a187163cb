//! Names the stacks and the objects in live events. A frame is named once.

use std::cell::{Ref, RefCell};

use super::objects;
use super::sideband::Sideband;
use crate::model::event::Namer;
use crate::model::{Cgroup, Legend, Name, StackId};
use crate::source::profile::samples::Samples;
use crate::stack::{Names, Trim};

pub struct LiveNames<'a> {
    pub(super) samples: &'a Samples<Sideband>,
    pub(super) names: &'a RefCell<Names>,
    /// Whether most stacks will be asked for, so that it is quicker to name all with the first.
    pub(super) names_all: bool,
}

impl LiveNames<'_> {
    fn knowing(&self, wanted: &[StackId]) -> Ref<'_, Names> {
        let (walker, Sideband { stacks, used, .. }) =
            (&self.samples.frames.walker, &self.samples.keeper);
        if !wanted
            .iter()
            .all(|&stack| self.names.borrow().knows(stacks, stack))
        {
            let all = used.iter().filter(|_| self.names_all);
            (self.names.borrow_mut()).learn(walker, stacks, wanted.iter().chain(all).copied());
        }
        self.names.borrow()
    }
}

impl Namer for LiveNames<'_> {
    fn prepare(&self, stacks: &[StackId]) {
        self.knowing(stacks);
    }

    fn frames(&self, stack: StackId) -> Vec<Name> {
        (self.knowing(&[stack])).of(&self.samples.keeper.stacks, stack, Trim::Hook)
    }

    fn object(&self, key: u64) -> Option<Name> {
        let sent = self.samples.keeper.objects.get(&key).cloned();
        sent.or_else(|| objects::pipe(key).map(Name::from))
    }

    fn cgroup(&self, key: u64) -> Option<Cgroup> {
        self.samples.keeper.cgroups.get(&key).cloned()
    }

    fn place(&self, frames: &[Name]) -> Name {
        self.names.borrow().legend.place(frames, 1).into()
    }

    fn legend(&self) -> Legend {
        self.names.borrow().legend()
    }
}
