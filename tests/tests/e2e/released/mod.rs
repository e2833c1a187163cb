//! What a release offered, this build offers too.

mod host;
