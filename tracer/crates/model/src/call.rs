//! Calls to another service, and the parts of their time on the way.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CallKind {
    /// From its first unanswered send on a connection to the reply.
    #[default]
    Exchange,
    Connect,
    /// DNS over UDP.
    Lookup,
}

impl CallKind {
    pub fn of_word(word: &str) -> Option<Self> {
        let mut all = [Self::Exchange, Self::Connect, Self::Lookup].into_iter();
        all.find(|it| it.word() == word)
    }

    /// As tables and JSON have it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Exchange => "call",
            Self::Connect => "connect",
            Self::Lookup => "dns",
        }
    }
}

/// What kept data from its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Delay {
    /// The sender's TCP held it back, by Nagle's algorithm or a cork.
    Nagle,
    /// The receiver had no room for it.
    Window,
    Retransmission,
    RoundTrip,
}

/// What is known of a step on the network, or at a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Passage {
    /// Missing at a peer, and where the network's time can't be divided.
    pub delay: Option<Delay>,
    /// Missing if the step is of a server, whose request or answer was on its way.
    pub call: Option<CallKind>,
    pub is_estimated: bool,
}

/// Equal for a call and for the request that it is at its server, on whichever hosts they were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(u64);

impl CallId {
    /// A tag is made from TCP's sequence numbers, with which segments could be forged. So only its digest is stored.
    pub fn of_tag(tag: u64) -> Self {
        let digest = sha1_smol::Sha1::from(tag.to_le_bytes()).digest().bytes();
        Self(u64::from_le_bytes(std::array::from_fn(|at| digest[at])))
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for CallId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts with different releases must agree. The digest is `printf '\1\0\0\0\0\0\0\0' | sha1sum`.
    #[test]
    fn an_id_is_the_start_of_the_tags_digest() {
        let id = CallId::of_tag(1);
        assert_eq!(id, CallId(0x3da8_9ee2_73be_1343_u64.swap_bytes()));
        assert_eq!(id.to_string().parse(), Ok(id));
    }
}
