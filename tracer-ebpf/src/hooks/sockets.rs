//! The hooks on sockets. Interrupts are on in all of them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext};

use crate::config::{config, layout, mode};
use crate::features::{requests, waker};
use crate::kernel::context::argument;
use crate::kernel::read::{Typed, probe_read};

#[inline(always)]
fn socket(hook: &impl EbpfContext) -> u64 {
    argument::<Typed>(hook, 0).number()
}

#[inline(always)]
fn int(hook: &impl EbpfContext, index: usize) -> i32 {
    argument::<u64>(hook, index) as i32
}

#[btf_tracepoint]
pub fn inet_sock_set_state(hook: BtfTracePointContext) {
    requests::change_state(socket(&hook), int(&hook, 2) as u8);
}

// Linux 6.3 added the next three.

/// Data, or a connection, has come for a socket of any kind. It also tells who is behind the wakeup that follows.
#[btf_tracepoint]
pub fn sk_data_ready(hook: BtfTracePointContext) {
    if config!(blame) != 0 || mode().has_log() {
        waker::deliver(socket(&hook), true);
    }
    if config!(connections) != 0 {
        requests::data_ready(socket(&hook));
    }
}

#[btf_tracepoint]
pub fn sock_recv_length(hook: BtfTracePointContext) {
    requests::read(socket(&hook), int(&hook, 1));
}

#[btf_tracepoint]
pub fn sock_send_length(hook: BtfTracePointContext) {
    requests::sent(socket(&hook), int(&hook, 1));
}

// The rest stand in for them on older kernels. A function's result comes after its arguments.

#[fentry]
pub fn sock_def_readable(hook: FEntryContext) {
    requests::data_ready(socket(&hook));
}

/// TCP has copied some data to a reader. Unlike a function's exit, this also sees a read that began before tracer.
#[btf_tracepoint]
pub fn tcp_rcv_space_adjust(hook: BtfTracePointContext) {
    requests::read(socket(&hook), 1);
}

#[fexit]
pub fn unix_stream_recvmsg(hook: FExitContext) {
    requests::read(
        probe_read(socket(&hook), layout!(sockets.socket_sock)),
        int(&hook, 4),
    );
}

#[fexit]
pub fn tcp_sendmsg(hook: FExitContext) {
    requests::sent(socket(&hook), int(&hook, 3));
}

/// Until 6.5, `sendfile` and `splice` send through this.
#[fexit]
pub fn tcp_sendpage(hook: FExitContext) {
    requests::sent(socket(&hook), int(&hook, 5));
}
