//! Tells who is behind a wakeup: the current thread, a timer or an interrupt, and through which socket.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::{ABSENT, WakeContext};
use tracer_common::call::{Call, SleepKind};

use crate::config::layout;
use crate::kernel::context::{argument, this_cpu};
use crate::kernel::file::{File, format};
use crate::kernel::read::probe_read;
use crate::kernel::sleep;
use crate::kernel::socket::Socket;
use crate::kernel::task::Task;
use crate::maps::{CPUS, element};

/// In `preempt_count`: a softirq is being served.
const IN_SOFTIRQ: u32 = 0x100;
/// A hard interrupt or an NMI is.
const IN_IRQ: u32 = 0x7fff_0000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waker {
    Current,
    Timer,
    Interrupt,
}

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub waker: Waker,
    /// The woken thread's socket if that is what woke it, and otherwise 0.
    /// An `Option` would leave a word undefined, which Linux 5.10's verifier refuses to see read.
    pub socket: Socket,
    pub has_data: bool,
}

#[inline(always)]
fn context() -> Option<&'static mut WakeContext> {
    element(&CPUS, this_cpu()).map(|cpu| &mut cpu.context)
}

/// At a switch. With PREEMPT_RT, one can come in the middle of a timer or a delivery.
#[inline(always)]
pub fn forget(context: &mut WakeContext) {
    (context.in_timer, context.socket) = (0, 0);
}

/// Who is waking `sleeper` now.
#[inline(always)]
pub fn of(sleeper: Task, current: Task) -> Wakeup {
    let plain = |waker| Wakeup {
        waker,
        socket: Socket(0),
        has_data: false,
    };
    let Some(context) = context() else {
        return plain(Waker::Interrupt);
    };
    if context.in_timer != 0 {
        return plain(Waker::Timer);
    }
    let interrupts = interrupts(context, current);
    let waker = match interrupts == 0 && current.kernel_tid() != 0 {
        true => Waker::Current,
        false => Waker::Interrupt,
    };
    if context.socket == 0
        || interrupts & IN_IRQ != 0
        || context.socket_call != call_mark(current)
        || !waits_for_descriptors(sleeper)
    {
        return plain(waker);
    }
    let socket = Socket(context.socket);
    let waker = match socket.is_internet() {
        true if is_sender(current, socket) => Waker::Current,
        true => Waker::Interrupt,
        false if waker == Waker::Current => waker,
        false => return plain(waker),
    };
    Wakeup {
        waker,
        socket,
        has_data: context.has_data != 0,
    }
}

#[inline(always)]
pub fn is_in_interrupt() -> bool {
    context().is_none_or(|context| interrupts(context, Task::current()) != 0)
}

#[inline(always)]
fn interrupts(context: &WakeContext, current: Task) -> u32 {
    let preempt_count: u32 = if layout!(task_preempt_count) != ABSENT {
        current.preempt_count()
    } else if layout!(rq_to_preempt_count) != ABSENT {
        let rq: u64 = current.cfs_rq().load(layout!(cfs_rq_rq));
        probe_read(
            rq.wrapping_add(layout!(rq_to_preempt_count) as i32 as u64),
            0,
        )
    } else {
        (u32::from(context.in_irq) * IN_IRQ) | (u32::from(context.in_softirq) * IN_SOFTIRQ)
    };
    preempt_count & (IN_IRQ | IN_SOFTIRQ)
}

#[inline(always)]
fn waits_for_descriptors(task: Task) -> bool {
    let call = sleep::call(task);
    call.is(SleepKind::Poll) || call.has(Call::ON_DESCRIPTOR | Call::RESUMES)
}

#[inline(always)]
fn call_mark(task: Task) -> u64 {
    task.user_registers().map_or(0, |registers| {
        let argument: u64 = registers.load(layout!(pt_regs_first_argument));
        registers.load::<u64>(layout!(pt_regs_ip)) ^ argument.rotate_left(48)
    })
}

/// On loopback and veth, a packet is delivered by a softirq inside its sender's own system call.
/// A thread that the softirq only happened to interrupt is in no call on the connection's other end.
#[inline(always)]
fn is_sender(task: Task, receiver: Socket) -> bool {
    let Some(registers) = task.user_registers() else {
        return false;
    };
    let call = sleep::call_in(registers);
    call.has(Call::ON_DESCRIPTOR) && {
        let file = File::of(task, registers.load(layout!(pt_regs_first_argument)));
        file.inode().format() == format::SOCKET
            && file.as_socket().sends_to(receiver, call == Call::CONNECT)
    }
}

/// Something is being delivered to `socket`, and may wake a thread.
#[inline(always)]
pub fn deliver(socket: u64, has_data: bool) {
    if let Some(context) = context() {
        context.socket_call = call_mark(Task::current());
        (context.socket, context.has_data) = (socket, has_data.into());
    }
}

/// Any segment has come for an established connection.
#[btf_tracepoint]
pub fn tcp_probe(hook: BtfTracePointContext) {
    deliver(argument(&hook, 0), layout!(sockets.has_data_ready) == 0);
}

macro_rules! flag_hooks {
    ($($name:ident: $($flag:ident = $value:literal),*;)*) => {$(
        #[btf_tracepoint]
        pub fn $name(_: BtfTracePointContext) {
            if let Some(context) = context() {
                $(context.$flag = $value;)*
            }
        }
    )*};
}

flag_hooks! {
    hrtimer_expire_entry: in_timer = 1;
    hrtimer_expire_exit: in_timer = 0;
    timer_expire_entry: in_timer = 1;
    timer_expire_exit: in_timer = 0;
    irq_handler_entry: in_irq = 1;
    irq_handler_exit: in_irq = 0;
    softirq_entry: in_softirq = 1;
    softirq_exit: in_softirq = 0, socket = 0;
}
