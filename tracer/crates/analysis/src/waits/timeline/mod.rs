//! What each thread did, and who had each CPU and disk, span by span.

mod activity;
mod collections;
mod disk_waits;
mod disks;
mod exchange;
mod exchanges;
mod line;
mod replay;
mod sightings;
mod sites;
mod socket_io;
mod thread;
mod timelines;
mod transit;
mod transitions;

pub use self::activity::{Activity, Ending, Sleep, ThreadId, UNSEEN_THREAD};
pub use self::collections::joined;
pub use self::disks::Owner;
pub use self::exchange::{Exchange, ExchangeId, Io, Touch};
pub use self::line::{Line, Part, Span};
pub use self::thread::Thread;
pub use self::timelines::Timelines;
pub use self::transit::Whereabouts;
