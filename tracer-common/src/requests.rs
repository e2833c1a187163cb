//! The tables in which the hooks time requests and calls: one of connections, and one of services.

use bytemuck::{Pod, Zeroable};

use crate::buckets;
use crate::event_log::ObjectName;
use crate::exchange::Turns;

/// A service is one process at one listening address. The table has as many slots again for calls: one process's to one address.
pub const MAX_SERVICES: u32 = 1024;
const MAX_SLOTS: u32 = 2 * MAX_SERVICES;

/// An exchange that is closed with no answer sooner than this is a goodbye, and was not abandoned.
pub const GOODBYE_NS: u64 = 50_000_000;

/// TCP waits at least this long before it takes a lone segment for lost.
pub const LEAST_TIMEOUT_NS: u64 = 200_000_000;

/// What a connection's exchanges are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(pub u32);

impl Kind {
    pub const REQUEST: Self = Self(0);
    pub const CALL: Self = Self(1);
    /// From TCP's first SYN to the connection's being established. It is then one of calls.
    pub const CONNECT: Self = Self(2);
    pub const LOOKUP: Self = Self(3);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Protocol(u32);

impl Protocol {
    pub const TCP: Self = Self(0);
    pub const UNIX: Self = Self(1);
    /// UDP, connected to port 53.
    pub const DNS: Self = Self(2);
}

/// One end of a connection. It fills two cache lines.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Connection {
    /// The address of its `struct sock`, or 0 while the slot is free. It must never reach an output.
    pub socket: u64,
    /// Tells it from a later socket at that address: the inode of the client's end. TCP needs none, since a hook sees each birth.
    pub identity: u32,
    /// A [`Service::id`], or one of [`no_service`].
    pub service: u32,
    /// The process that last used it, in the first pid namespace and in the reader's. Both are 0 until one has.
    pub tgid: u32,
    pub pid: u32,
    /// When the last exchange that was counted began. Whoever swaps a new time in counts that exchange.
    pub counted_ns: u64,
    pub turns: Turns,
    /// The same for TCP's count of retransmissions.
    pub counted_retransmissions: u64,
    pub protocol: Protocol,
    pub kind: Kind,
}

const _: () = assert!(size_of::<Connection>() == 128);

/// What the event log needs of a connection besides. It has the same slot.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LoggedConnection {
    /// Equal at both ends, once it is established.
    pub id: u64,
    /// The key of the name of the server's address.
    pub address: u64,
    /// When its `connect` began, until a thread has used it. That thread is the one that waited.
    pub connect_ns: u64,
    /// As they were at its last event.
    pub counts: TcpCounts,
    pub reader: Reader,
}

/// The registers of the thread that last read a request, by which a runtime can tell the task that serves it. Each is 0 until it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Reader {
    /// In a program that has no use for it, this may be anything. It must never reach an output.
    pub task: u64,
    pub descriptor: u64,
}

/// Counts that TCP keeps for each socket. They wrap.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TcpCounts {
    pub retransmissions: u32,
    /// Segments that came ahead of a missing one.
    pub out_of_order: u32,
    /// The time in which the peer's window kept it from sending, and the rest of that in which it had data on the way.
    pub window_jiffies: u32,
    pub busy_jiffies: u32,
}

/// Why a connection has no service. No [`Service::id`] is this small.
pub mod no_service {
    /// No process is known to hold it, or none that the reader's pid namespace can see.
    pub const UNKNOWN: u32 = 0;
    /// The same, and the reader has been asked to look for its listener.
    pub const SOUGHT: u32 = 1;
    pub const NO_ROOM: u32 = 2;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Service {
    /// Its slot, below some bits of its key. It is written last, and is 0 while the slot is free.
    pub id: u64,
    /// Its keys in the map of ids: its own, and that of its address, which leads to the last service that was met there.
    pub key: u64,
    pub address_key: u64,
    pub pid: u32,
    /// The inode of its network namespace, or 0 for a Unix socket.
    pub netns: u32,
    pub kind: Kind,
    _padding: u32,
    /// The start of the earliest request that has become worth a snapshot. The reader resets it.
    pub slow_since: Earliest,
    pub survey: Survey,
    /// The hooks add to the one that `Control::requests_epoch` picks, and the reader empties the other.
    pub totals: [RequestTotals; 2],
    pub name: ObjectName,
}

impl Service {
    #[inline(always)]
    pub fn id_of(slot: u32, key: u64) -> u32 {
        (key as u32 | 1 << 31) & !(MAX_SLOTS - 1) | slot
    }

    #[inline(always)]
    pub fn slot_of(id: u32) -> u32 {
        id % MAX_SLOTS
    }
}

/// The least of some times. It is kept inverted, so that 0 stands for none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Earliest {
    pub inverted: u64,
}

impl Earliest {
    pub fn get(self) -> Option<u64> {
        (self.inverted != 0).then_some(!self.inverted)
    }
}

/// What a sweep finds of a service's connections. The reader resets it first.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    pub open: u64,
    pub open_since: Earliest,
    /// Requests whose answers may not be whole yet.
    pub unsettled: u64,
    /// Of the open requests that are on their way to being slow, or have not been so for long.
    pub held_up_since: Earliest,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RequestTotals {
    pub ns: u64,
    pub queued_ns: u64,
    pub max_ns: u64,
    /// Exchanges on connections that don't take turns.
    pub untimed: u64,
    /// Those that were closed with no answer.
    pub abandoned: u64,
    /// Only of calls.
    pub retransmissions: u64,
    /// Two counts to a word, the earlier in the low half.
    pub buckets: [u64; buckets::COUNT / 2],
}

impl RequestTotals {
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        (self.buckets.iter()).flat_map(|&pair| [pair & u64::from(u32::MAX), pair >> 32])
    }
}

/// The reader has the hooks visit every connection. These bits say what for, and go above the number of the first slot.
pub mod sweep {
    /// How many slots one call visits.
    pub const BATCH: u32 = 512;

    /// At a cut: counts the requests whose answers have settled and those that are open, and frees the slots of closed sockets.
    pub const CUT: u32 = 1;
    /// Beside `CUT`: no interval follows, so every answer is taken to be whole.
    pub const LAST: u32 = 2;
    /// Tells the reader of each open exchange, for the event log.
    pub const TELL: u32 = 4;
    /// For `run --slow`: notes the requests that have been open for long.
    pub const OVERDUE: u32 = 8;
}
