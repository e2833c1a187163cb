//! Names the stacks and the objects in live events. A frame is named once.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use super::objects;
use super::sideband::Sideband;
use crate::model::event::Namer;
use crate::model::{Cgroup, Frame, Name, StackId};
use crate::source::profile::samples::Samples;
use crate::stack::{Names, Trim};

pub struct LiveNames<'a> {
    pub(super) samples: &'a Samples<Sideband>,
    pub(super) names: &'a RefCell<Names>,
    /// How long names are waited for. With no limit most stacks will be asked for, so all are named with the first.
    pub(super) until: Option<Instant>,
    /// Set once it has given up waiting. From then on no stack counts as named.
    pub(super) is_late: Cell<bool>,
}

impl Namer for LiveNames<'_> {
    fn prepare(&self, wanted: &[StackId]) -> bool {
        let (walker, Sideband { stacks, used, .. }) =
            (&self.samples.frames.walker, &self.samples.keeper);
        let mut names = self.names.borrow_mut();
        if !wanted.iter().all(|&stack| names.was_asked(stacks, stack)) {
            let all = used.iter().filter(|_| self.until.is_none());
            names.ask(walker, stacks, wanted.iter().chain(all).copied());
        }
        match self.until {
            None => names.finish(walker, stacks),
            Some(_) if wanted.is_empty() || self.is_late.get() => {}
            Some(until) => self.is_late.set(!names.advance(walker, stacks, until)),
        }
        !self.is_late.get()
    }

    fn frames(&self, stack: StackId) -> Vec<Frame> {
        self.prepare(&[stack]);
        (self.names.borrow()).of(&self.samples.keeper.stacks, stack, Trim::Hook)
    }

    fn object(&self, key: u64) -> Option<Name> {
        let sent = self.samples.keeper.objects.get(&key).cloned();
        sent.or_else(|| objects::pipe(key).map(Name::from))
    }

    fn cgroup(&self, key: u64) -> Option<Cgroup> {
        self.samples.keeper.cgroups.get(&key).cloned()
    }
}
