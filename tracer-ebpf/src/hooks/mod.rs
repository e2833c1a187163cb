//! The programs that are always loaded, and those that several features share.

mod commands;
mod lifecycle;
mod memory;
mod page_cache;
mod prefetch;
mod scheduler;
mod sockets;
mod wakeups;
