//! Reads a socket's role and address.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use tracer_common::abi::ABSENT;
use tracer_common::event_log::{Object, ObjectName, form};

use super::read::probe_read;
use super::site::mix;
use crate::config::layout;

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const IPPROTO_TCP: u16 = 6;
const SUN_PATH_BYTES: u32 = 108;

/// TCP's states, which Unix sockets use too.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const FIN_WAIT1: u8 = 4;
    pub const FIN_WAIT2: u8 = 5;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;
}

/// A `struct sock`.
#[derive(Clone, Copy)]
pub struct Socket(pub u64);

/// The address of the end of a connection that serves, which is the one that people know it by.
#[derive(Clone, Copy)]
pub struct Address {
    /// An IPv4 address, an IPv6 address in two halves, or a `struct unix_address` and the end of its name.
    pub address: [u64; 2],
    pub port: u16,
    pub form: u32,
}

impl Socket {
    #[inline(always)]
    pub fn read<T: Into<u64>>(self, offset: u32) -> T {
        probe_read(self.0, offset)
    }

    #[inline(always)]
    pub fn family(self) -> u16 {
        self.read(layout!(sockets.sock_family))
    }

    #[inline(always)]
    pub fn is_internet(self) -> bool {
        matches!(self.family(), AF_INET | AF_INET6)
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        layout!(sockets.tcp_sent_us) != ABSENT
            && self.read::<u16>(layout!(sockets.sock_protocol)) == IPPROTO_TCP
    }

    #[inline(always)]
    pub fn state(self) -> u8 {
        self.read(layout!(sockets.sock_state))
    }

    /// An accepted socket is a copy of its listener, backlog and all.
    #[inline(always)]
    pub fn is_accepted(self) -> bool {
        self.read::<u32>(layout!(sockets.sock_backlog)) != 0
    }

    #[inline(always)]
    fn port(self) -> u16 {
        self.read(layout!(sockets.sock_port))
    }

    #[inline(always)]
    pub fn peer_port(self) -> u16 {
        u16::from_be(self.read(layout!(sockets.sock_peer_port)))
    }

    /// Whether this is the other end of an Internet socket.
    ///
    /// Only the client's port is compared: NAT changes the server's, as it does for a container's published port.
    #[inline(always)]
    pub fn sends_to(self, receiver: Self, is_connecting: bool) -> bool {
        let (is_server, port) = (receiver.is_accepted(), receiver.peer_port());
        self.is_internet()
            && match port {
                0 => is_connecting && self.peer_port() == receiver.port(),
                _ if is_server => port == self.port() && !self.is_accepted(),
                _ => receiver.port() == self.peer_port(),
            }
    }

    /// When data was last sent, or 0 if the socket doesn't tell.
    #[inline(always)]
    pub fn sent_ns(self) -> u64 {
        match self.is_tcp() {
            true => self.read::<u64>(layout!(sockets.tcp_sent_us)) * 1000,
            false => 0,
        }
    }

    /// Whether the last data on it went out. The times are in jiffies, and counts settle a tie.
    #[inline(always)]
    pub fn awaits_reply(self) -> bool {
        let lead = |out, back| self.read::<u32>(out).wrapping_sub(self.read(back)) as i32;
        let (time, count) = (
            lead(
                layout!(sockets.tcp_sent_jiffies),
                layout!(sockets.tcp_received_jiffies),
            ),
            lead(
                layout!(sockets.tcp_segments_out),
                layout!(sockets.tcp_segments_in),
            ),
        );
        self.is_tcp() && (time > 0 || (time == 0 && count > 0))
    }

    /// Which end it is, and the address of the one that serves.
    #[inline(always)]
    pub fn role(self) -> (Object, Address) {
        let mut service = Address {
            address: [0; 2],
            port: 0,
            form: form::UNIX,
        };
        let family = self.family();
        let role = if family == AF_UNIX && layout!(sockets.unix_peer) != ABSENT {
            let address = |socket: u64| probe_read::<u64>(socket, layout!(sockets.unix_address));
            // An accepted socket shares its listener's address.
            let (own, peers) = (
                address(self.0),
                address(self.read(layout!(sockets.unix_peer))),
            );
            service.address[0] = if own == 0 { peers } else { own };
            // The kernel soon uses a closed listener's memory for another's name.
            let length: u32 = probe_read(service.address[0], layout!(sockets.unix_address_length));
            let end = service.address[0] + u64::from(length);
            service.address[1] =
                probe_read(end.wrapping_sub(8), layout!(sockets.unix_address_name));
            match (own, peers) {
                (0, 1..) => Object::SERVER,
                (1.., 0) => Object::CLIENT,
                _ => Object::SOCKET,
            }
        } else if family == AF_INET || family == AF_INET6 {
            let serves = self.is_accepted() || self.peer_port() == 0;
            let pick = |own, peers| if serves { own } else { peers };
            service.port = if serves {
                self.port()
            } else {
                self.peer_port()
            };
            if family == AF_INET {
                let at = pick(
                    layout!(sockets.sock_address),
                    layout!(sockets.sock_peer_address),
                );
                (service.address[0], service.form) = (self.read::<u32>(at).into(), form::IPV4);
            } else {
                let at = pick(
                    layout!(sockets.sock_address6),
                    layout!(sockets.sock_peer_address6),
                );
                service.address = [self.read(at), self.read(at.wrapping_add(8))];
                service.form = form::IPV6;
                // An IPv4 client of an IPv6 listener has the same key at both ends.
                if service.address[0] == 0 && service.address[1] as u32 == 0xffff_0000 {
                    (service.address, service.form) = ([service.address[1] >> 32, 0], form::IPV4);
                }
            }
            match self.peer_port() {
                // A datagram socket that is not connected may be a server's or a resolver's.
                0 => Object::SOCKET,
                _ if serves => Object::CLIENT,
                _ => Object::SERVER,
            }
        } else {
            Object::SOCKET
        };
        match self.state() == state::LISTEN {
            true => (Object::LISTENER, service),
            false => (role, service),
        }
    }

    /// The address that it calls, or that it or its listener listens at. The last may stand for all of the host's.
    #[inline(always)]
    pub fn service_address(self) -> Address {
        let (role, mut address) = self.role();
        let locks: u8 = self.read(layout!(sockets.sock_is_bound.offset));
        if self.is_internet()
            && role != Object::SERVER
            && u32::from(locks) & layout!(sockets.sock_is_bound.mask) == 0
        {
            address.address = [0; 2];
            address.form = if self.family() == AF_INET {
                form::IPV4
            } else {
                form::IPV6
            };
        }
        address
    }

    /// The inode of an Internet socket's network namespace, or 0. An accepted Unix socket is in its client's.
    #[inline(always)]
    pub fn netns(self) -> u32 {
        match self.is_internet() && layout!(sockets.sock_net) != ABSENT {
            true => probe_read(
                self.read(layout!(sockets.sock_net)),
                layout!(sockets.net_inode_number),
            ),
            false => 0,
        }
    }
}

impl Address {
    #[inline(always)]
    pub fn key(self) -> u64 {
        let [first, second] = self.address;
        mix(mix(mix(self.form.into(), first), second), self.port.into())
    }

    #[inline(always)]
    pub fn write(self, name: &mut ObjectName) {
        (name.form, name.number, name.length) = (self.form, self.port.into(), 16);
        let bytes = name.bytes.as_mut_ptr();
        if self.form != form::UNIX {
            // SAFETY: the bytes are aligned, and more than 16.
            return unsafe { bytes.cast::<[u64; 2]>().write_volatile(self.address) };
        }
        // Both the length and the name take in the family's two bytes.
        let length: u32 = probe_read(self.address[0], layout!(sockets.unix_address_length));
        name.length = length.saturating_sub(2);
        let path = self.address[0] + u64::from(layout!(sockets.unix_address_name)) + 2;
        // SAFETY: the helper accepts any source address, and there is room for the longest path.
        unsafe { bpf_probe_read_kernel(bytes.cast(), SUN_PATH_BYTES, path as *const _) };
    }
}
