//! The snapshot that is waiting for a token bucket.

use super::token_bucket::TokenBucket;

pub const NEVER: u64 = u64::MAX;

/// A snapshot that is wanted.
#[derive(Clone, Copy)]
pub struct Wish {
    pub since_ns: u64,
    /// When it is to be made at the latest. With [`NEVER`], it only keeps an episode's events from being overwritten.
    pub due_ns: u64,
}

/// Snapshots of one kind.
pub struct Agenda {
    pub bucket: TokenBucket,
    wish: Option<Wish>,
}

impl Agenda {
    pub fn new(bucket: TokenBucket) -> Self {
        Self { bucket, wish: None }
    }

    pub fn wish(&mut self, since_ns: u64, due_ns: u64) {
        let known = self.wish.get_or_insert(Wish { since_ns, due_ns });
        (known.since_ns, known.due_ns) = (known.since_ns.min(since_ns), known.due_ns.min(due_ns));
    }

    pub fn affordable(&self) -> Option<Wish> {
        self.wish.filter(|_| self.bucket.left_ns() > 0)
    }

    pub fn take(&mut self) -> Option<Wish> {
        self.wish.take()
    }
}
