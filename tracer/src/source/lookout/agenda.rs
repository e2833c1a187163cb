//! The look that is waiting for an allowance.

use super::allowance::Allowance;

pub const NEVER: u64 = u64::MAX;

/// A look that is wanted.
#[derive(Clone, Copy)]
pub struct Wish {
    pub since_ns: u64,
    /// When it is to be made at the latest. With [`NEVER`], it only keeps an episode's events from being overwritten.
    pub due_ns: u64,
}

/// Looks of one kind.
pub struct Agenda {
    pub allowance: Allowance,
    wish: Option<Wish>,
}

impl Agenda {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            allowance,
            wish: None,
        }
    }

    pub fn wish(&mut self, since_ns: u64, due_ns: u64) {
        let known = self.wish.get_or_insert(Wish { since_ns, due_ns });
        (known.since_ns, known.due_ns) = (known.since_ns.min(since_ns), known.due_ns.min(due_ns));
    }

    pub fn affordable(&self) -> Option<Wish> {
        self.wish.filter(|_| self.allowance.left_ns() > 0)
    }

    pub fn take(&mut self) -> Option<Wish> {
        self.wish.take()
    }
}
