//! Reads how far a connection has got: a TCP or Unix stream, or a UDP socket's talk with a resolver.

use aya_ebpf::helpers::generated::bpf_jiffies64;
use tracer_common::abi::ABSENT;
use tracer_common::exchange::is_after;
use tracer_common::requests::{Connection, Protocol};

use super::read::{Typed, probe_read};
use super::site::mix;
use super::socket::{AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, Socket, state};
use crate::config::{config, layout};

const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
const IPPROTO_UDP: u16 = 17;
const DNS_PORT: u16 = 53;
/// In `sk_shutdown`.
const RCV_SHUTDOWN: u8 = 1;
const SEND_SHUTDOWN: u8 = 2;

/// A socket of one of those three kinds. It may be a listener.
#[derive(Clone, Copy)]
pub struct Stream {
    pub socket: Socket,
    pub protocol: Protocol,
}

/// How far TCP has got with what it was given.
#[derive(Clone, Copy)]
pub struct Outgoing {
    /// Its sequence number after that data.
    pub written: u32,
    /// How much of it is not acknowledged.
    pub outstanding: u32,
    end: u32,
}

impl Stream {
    #[inline(always)]
    pub fn of(address: u64) -> Option<Self> {
        let socket = Socket(address);
        Self::with(
            socket,
            socket.family(),
            socket.read(layout!(sockets.sock_type)),
            socket.read(layout!(sockets.sock_protocol)),
        )
    }

    /// The same for a hook's argument. The verifier trusts that, so its loads need no check of the address.
    #[inline(always)]
    pub fn of_argument(socket: Typed) -> Option<Self> {
        Self::with(
            Socket(socket.number()),
            socket.load(layout!(sockets.sock_family)),
            socket.load(layout!(sockets.sock_type)),
            socket.load(layout!(sockets.sock_protocol)),
        )
    }

    #[inline(always)]
    fn with(socket: Socket, family: u16, kind: u16, protocol: u16) -> Option<Self> {
        let protocol = match (family, kind, protocol) {
            (AF_UNIX, SOCK_STREAM, _) if layout!(sockets.unix_peer) != ABSENT => Protocol::UNIX,
            (AF_INET | AF_INET6, SOCK_STREAM, IPPROTO_TCP) => Protocol::TCP,
            (AF_INET | AF_INET6, SOCK_DGRAM, IPPROTO_UDP) if socket.peer_port() == DNS_PORT => {
                Protocol::DNS
            }
            _ => return None,
        };
        Some(Self { socket, protocol })
    }

    /// For a socket whose protocol is known, so that the compiler leaves the others' code out.
    #[inline(always)]
    pub fn known(address: u64, protocol: Protocol) -> Self {
        Self {
            socket: Socket(address),
            protocol,
        }
    }

    #[inline(always)]
    pub fn of_connection(connection: &Connection) -> Self {
        Self::known(connection.socket, connection.protocol)
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        self.protocol == Protocol::TCP
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.protocol == Protocol::UNIX
    }

    /// Only for a Unix socket.
    #[inline(always)]
    pub fn peer(self) -> Self {
        Self::known(self.socket.read(layout!(sockets.unix_peer)), Protocol::UNIX)
    }

    /// An accepted Unix socket shares its listener's address, and a client has none.
    #[inline(always)]
    pub fn is_accepted(self) -> bool {
        match self.is_unix() {
            true => self.socket.read::<u64>(layout!(sockets.unix_address)) != 0,
            false => self.socket.is_accepted(),
        }
    }

    /// A pair of Unix sockets has no server. Where a client has an address too, the ends can't be told apart.
    #[inline(always)]
    pub fn has_server(self) -> bool {
        !self.is_unix() || {
            let peer = self.peer();
            peer.socket.0 != 0 && self.is_accepted() != peer.is_accepted()
        }
    }

    /// Whether no process has it: it is in a listen queue, or has been closed.
    #[inline(always)]
    pub fn is_unheld(self) -> bool {
        self.socket.read::<u64>(layout!(sockets.sock_socket)) == 0
    }

    /// As `Connection::identity`. It is 0 once the client has closed its end.
    #[inline(always)]
    pub fn identity(self, is_accepted: bool) -> u32 {
        if self.is_tcp() {
            return u32::MAX;
        }
        let client = if is_accepted { self.peer() } else { self };
        match client.socket.read::<u64>(layout!(sockets.sock_socket)) {
            0 => 0,
            held => probe_read(held, layout!(sockets.socket_inode_number)),
        }
    }

    /// Equal at both ends, and never 0. For TCP it is made from the two first sequence numbers, which NAT leaves alone.
    #[inline(always)]
    pub fn connection_id(self, is_accepted: bool) -> u64 {
        if !self.is_tcp() {
            return mix(4, self.identity(is_accepted).into()) | 1;
        }
        let first = |next, bytes| self.count(next).wrapping_sub(self.count(bytes));
        let own = first(layout!(sockets.tcp_acked), layout!(sockets.tcp_bytes_acked));
        let peers = first(
            layout!(sockets.tcp_received),
            layout!(sockets.tcp_bytes_received),
        );
        // Only the client counts its SYN among the bytes that were acknowledged.
        let (clients, servers) = if is_accepted {
            (peers, own)
        } else {
            (own.wrapping_add(1), peers)
        };
        mix(mix(5, clients.into()), servers.into()) | 1
    }

    #[inline(always)]
    fn count(self, offset: u32) -> u32 {
        self.socket.read(offset)
    }

    #[inline(always)]
    fn is_shut(self, direction: u8) -> bool {
        self.socket.read::<u8>(layout!(sockets.sock_shutdown)) & direction != 0
    }

    /// Whether no answer can pass any more. A client that has only stopped sending is still waiting.
    #[inline(always)]
    pub fn is_done(self, is_accepted: bool) -> bool {
        let direction = if is_accepted {
            SEND_SHUTDOWN
        } else {
            RCV_SHUTDOWN
        };
        self.is_shut(direction) || matches!(self.socket.state(), state::CLOSE | state::LISTEN)
    }

    /// The same, as a TCP socket is about to enter `next`. A FIN from the server comes before the reading of its last answer.
    #[inline(always)]
    pub fn will_be_done(self, is_accepted: bool, next: u8) -> bool {
        match next {
            state::CLOSE | state::LAST_ACK => true,
            state::FIN_WAIT1 => is_accepted || self.is_shut(RCV_SHUTDOWN),
            _ => false,
        }
    }

    #[inline(always)]
    pub fn outgoing(self) -> Outgoing {
        let end = self.count(layout!(sockets.tcp_written));
        Outgoing {
            // A FIN takes a number too.
            written: end.wrapping_sub(self.is_shut(SEND_SHUTDOWN).into()),
            outstanding: end.wrapping_sub(self.count(layout!(sockets.tcp_acked))),
            end,
        }
    }

    /// TCP's sequence number after the data that it has received.
    #[inline(always)]
    pub fn received(self) -> u32 {
        (self.count(layout!(sockets.tcp_received))).wrapping_sub(self.is_shut(RCV_SHUTDOWN).into())
    }

    /// The same for the data that has been read.
    #[inline(always)]
    pub fn consumed(self) -> u32 {
        self.count(layout!(sockets.tcp_consumed))
    }

    /// How much TCP has been given that is not acknowledged, or about how much a Unix socket's peer has not read.
    #[inline(always)]
    pub fn outstanding_bytes(self) -> u32 {
        match self.is_tcp() {
            true => self.outgoing().outstanding,
            // The kernel keeps this one above the true figure.
            false => self
                .count(layout!(sockets.sock_sent_memory))
                .saturating_sub(1),
        }
    }

    #[inline(always)]
    pub fn has_unread(self) -> bool {
        match self.is_tcp() {
            true => is_after(self.received(), self.consumed()),
            false => self.count(layout!(sockets.sock_queue_length)) != 0,
        }
    }

    /// The length of what has last come to a Unix socket. It holds only while that is unread.
    #[inline(always)]
    pub fn last_arrival_bytes(self) -> u32 {
        let last = self.socket.read(layout!(sockets.sock_queue_last));
        probe_read(last, layout!(sockets.buffer_length))
    }

    /// When TCP's last send, of `bytes`, left. A thread is often preempted, by the one that it woke, before the send returns.
    ///
    /// TCP stamps the first segment of a flight, and the last that was acknowledged. If this send was neither, it is `None`.
    #[inline(always)]
    pub fn departure_ns(self, outgoing: Outgoing, bytes: u32) -> Option<u64> {
        let is_known = outgoing.outstanding == 0
            || (outgoing.outstanding == bytes
                && self.count(layout!(sockets.tcp_transmitted)) == outgoing.end);
        match is_known {
            true => Some(self.socket.read::<u64>(layout!(sockets.tcp_sent_us)) * 1000),
            false => None,
        }
    }

    /// For a socket that is met in the middle of its life: since when it has waited for an answer, or 0.
    ///
    /// A Unix socket keeps no times, and shows only a request that nobody has read.
    #[inline(always)]
    pub fn unanswered_since_ns(self, is_accepted: bool, now: u64) -> u64 {
        if self.is_unix() {
            let server = if is_accepted { self } else { self.peer() };
            return if server.has_unread() { now } else { 0 };
        } else if !self.is_tcp() {
            return 0;
        }
        let (jiffies, is_open) = match is_accepted {
            true => (
                layout!(sockets.tcp_received_jiffies),
                self.has_unread() || self.has_peer_spoken_last(),
            ),
            false => (
                layout!(sockets.tcp_sent_jiffies),
                self.count(layout!(sockets.tcp_segments_out)) != 0 && !self.has_peer_spoken_last(),
            ),
        };
        // SAFETY: the helper has no preconditions.
        let age = (unsafe { bpf_jiffies64() } as u32).wrapping_sub(self.count(jiffies));
        let age_ns = u64::from(age) * u64::from(config!(jiffy_ns));
        if is_open {
            now.saturating_sub(age_ns).max(1)
        } else {
            0
        }
    }

    #[inline(always)]
    fn has_peer_spoken_last(self) -> bool {
        let received = self.count(layout!(sockets.tcp_received_jiffies));
        let sent = self.count(layout!(sockets.tcp_sent_jiffies));
        if self.count(layout!(sockets.tcp_segments_in)) == 0 {
            false
        } else if self.count(layout!(sockets.tcp_segments_out)) == 0 {
            true
        } else if received != sent {
            is_after(received, sent)
        } else {
            // Both fell in one jiffy. The peer was last if the segment that acknowledged all of ours had data after its start.
            self.outstanding_bytes() == 0
                && is_after(
                    self.received(),
                    self.count(layout!(sockets.tcp_last_ack_at)),
                )
        }
    }

    /// The first link of a listener's queue, or 0. A link is a `request_sock`, or for a Unix socket an `sk_buff`.
    #[inline(always)]
    pub fn first_queued(self) -> u64 {
        match self.is_unix() {
            true => self.next_queued(self.unix_queue()),
            false => self.socket.read(layout!(sockets.tcp_accept_queue)),
        }
    }

    #[inline(always)]
    pub fn next_queued(self, link: u64) -> u64 {
        if !self.is_unix() {
            return probe_read(link, layout!(sockets.request_next));
        }
        // The list is a circle through its head, and each link starts with the next.
        let next = probe_read(link, 0);
        if next == self.unix_queue() { 0 } else { next }
    }

    #[inline(always)]
    pub fn queued_at(self, link: u64) -> u64 {
        match self.is_unix() {
            true => probe_read(link, layout!(sockets.buffer_sock)),
            false => probe_read(link, layout!(sockets.request_sock)),
        }
    }

    #[inline(always)]
    fn unix_queue(self) -> u64 {
        self.socket.0 + u64::from(layout!(sockets.sock_queue))
    }
}
