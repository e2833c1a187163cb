//! The programs that are always loaded, and those that several features share.

mod lifecycle;
mod memory;
mod page_cache;
mod prefetch;
mod requests;
mod scheduler;
mod wakeups;
