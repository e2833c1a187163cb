//! The hooks on sockets. Interrupts are on in all of them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext};

use crate::config::{config, layout, mode};
use crate::features::{connects, exchanges, waker};
use crate::kernel::context::argument;
use crate::kernel::read::{Typed, probe_read};
use crate::kernel::stream::Stream;
use crate::maps::enabled;

/// The socket in the first argument, if it is of a kind that is followed.
#[inline(always)]
fn stream(hook: &impl EbpfContext) -> Option<Stream> {
    match are_on() {
        true => Stream::of_argument(argument(hook, 0)),
        false => None,
    }
}

#[inline(always)]
fn are_on() -> bool {
    config!(connections) != 0 && enabled().is_some()
}

#[inline(always)]
fn address(hook: &impl EbpfContext) -> u64 {
    argument::<Typed>(hook, 0).number()
}

#[inline(always)]
fn int(hook: &impl EbpfContext, index: usize) -> i32 {
    argument::<u64>(hook, index) as i32
}

#[btf_tracepoint]
pub fn inet_sock_set_state(hook: BtfTracePointContext) {
    if let Some(stream) = stream(&hook) {
        connects::change_state(stream, int(&hook, 2) as u8);
    }
}

// Linux 6.3 added the next three.

/// Data, or a connection, has come for a socket of any kind. It also tells who is behind the wakeup that follows.
#[btf_tracepoint]
pub fn sk_data_ready(hook: BtfTracePointContext) {
    if config!(blame) != 0 || mode().has_log() {
        waker::deliver(address(&hook), true);
    }
    if let Some(stream) = stream(&hook) {
        exchanges::data_ready(stream);
    }
}

#[btf_tracepoint]
pub fn sock_recv_length(hook: BtfTracePointContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::read(stream, int(&hook, 1));
    }
}

#[btf_tracepoint]
pub fn sock_send_length(hook: BtfTracePointContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::sent(stream, int(&hook, 1));
    }
}

// The rest stand in for them on older kernels. A function's result comes after its arguments.

#[fentry]
pub fn sock_def_readable(hook: FEntryContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::data_ready(stream);
    }
}

/// TCP has copied some data to a reader. Unlike a function's exit, this also sees a read that began before tracer.
#[btf_tracepoint]
pub fn tcp_rcv_space_adjust(hook: BtfTracePointContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::read(stream, 1);
    }
}

#[fexit]
pub fn unix_stream_recvmsg(hook: FExitContext) {
    let socket = probe_read(address(&hook), layout!(sockets.socket_sock));
    if let Some(stream) = Stream::of(socket).filter(|_| are_on()) {
        exchanges::read(stream, int(&hook, 4));
    }
}

#[fexit]
pub fn tcp_sendmsg(hook: FExitContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::sent(stream, int(&hook, 3));
    }
}

#[fexit]
pub fn udp_sendmsg(hook: FExitContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::sent(stream, int(&hook, 3));
    }
}

/// UDP has copied a datagram to a reader.
#[fentry]
pub fn skb_consume_udp(hook: FEntryContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::read(stream, 1);
    }
}

/// Until 6.5, `sendfile` and `splice` send through this.
#[fexit]
pub fn tcp_sendpage(hook: FExitContext) {
    if let Some(stream) = stream(&hook) {
        exchanges::sent(stream, int(&hook, 5));
    }
}
