//! A link with a delay between two hosts, which needs no netem: a thread passes packets between two tun devices.
//!
//! It shifts the client's sequence numbers, as some firewalls do. So tracer can't match the two ends of a connection,
//! although one kernel has both, and knows no more than it would of a real other host.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc::channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use crate::host::Host;

/// The server's address.
pub const FAR: &str = "10.9.0.2";

/// Adding this to a 32-bit field leaves the checksum as it was.
const SHIFT: u32 = 0xffff;
const IPV4: u8 = 0x45;
const TCP: u8 = 6;
/// Places in a packet whose IP header has no options.
const SEQUENCE: usize = 24;
const ACKNOWLEDGED: usize = 28;
const HEADER_LENGTH: usize = 32;
const FLAGS: usize = 33;
const OPTIONS: usize = 40;
const PUSH: u8 = 8;
const NO_OPERATION: u8 = 1;
const SACK: u8 = 5;

/// `delay` is that of each way. `loses` is asked of each packet with data from the server, by its number from 1.
pub fn join(client: &Host, server: &Host, delay: Duration, loses: fn(u32) -> bool) {
    let [near, far] = [(client, "10.9.0.1"), (server, FAR)].map(|(host, address)| {
        let device = host.within(open_tun);
        host.run(&format!(
            "ip addr add {address}/24 dev slow; ip link set slow up"
        ));
        device
    });
    pass_on(&near, &far, delay, |packet| {
        shift(packet, SEQUENCE, SHIFT);
        true
    });
    let mut number = 0;
    pass_on(&far, &near, delay, move |packet| {
        for at in sack_edges(packet).into_iter().chain([ACKNOWLEDGED]) {
            shift(packet, at, SHIFT.wrapping_neg());
        }
        let has_data = packet[FLAGS] & PUSH != 0;
        number += u32::from(has_data);
        !(has_data && loses(number))
    });
}

fn open_tun() -> File {
    let tun = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")
        .unwrap();
    // The kernel's `ifreq`: a name, and then flags.
    let mut request = [0_u8; 40];
    request[..4].copy_from_slice(b"slow");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request is as large as the kernel expects, and outlives the call.
    let result = unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    tun
}

/// The threads end with the test's process. `passes` may change a packet of TCP's.
fn pass_on(
    from: &File,
    to: &File,
    delay: Duration,
    mut passes: impl FnMut(&mut [u8]) -> bool + Send + 'static,
) {
    let ([mut from, mut to], (queue, queued)) =
        ([from, to].map(|it| it.try_clone().unwrap()), channel());
    spawn(move || {
        let mut buffer = [0; 2048];
        while let Ok(length) = from.read(&mut buffer) {
            let packet = &mut buffer[..length];
            if packet[0] == IPV4 && packet[9] == TCP && passes(packet) {
                queue
                    .send((Instant::now() + delay, packet.to_vec()))
                    .unwrap();
            }
        }
    });
    spawn(move || {
        for (due, packet) in queued {
            sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write(&packet);
        }
    });
}

fn shift(packet: &mut [u8], at: usize, by: u32) {
    let field = packet[at..].first_chunk_mut().unwrap();
    *field = u32::from_be_bytes(*field).wrapping_add(by).to_be_bytes();
}

fn sack_edges(packet: &[u8]) -> Vec<usize> {
    let (mut at, end) = (OPTIONS, 20 + usize::from(packet[HEADER_LENGTH] >> 4) * 4);
    while at + 1 < end && packet[at] != 0 {
        let length = if packet[at] == NO_OPERATION {
            1
        } else {
            usize::from(packet[at + 1])
        };
        if packet[at] == SACK {
            return (at + 2..at + length).step_by(4).collect();
        }
        at += length;
    }
    Vec::new()
}
