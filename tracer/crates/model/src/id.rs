//! What names a process or a thread.

use std::fmt;
use std::sync::Arc;

/// A process name or a cgroup path. It is untrusted: each output escapes it in its own way.
pub type Name = Arc<str>;

macro_rules! id {
    ($(#[$doc:meta] $name:ident)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id! {
    /// A process id.
    Pid
    /// A thread id.
    Tid
}
