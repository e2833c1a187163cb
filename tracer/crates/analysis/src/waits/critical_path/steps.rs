//! Tells what kind of step a sleep is.

use tracer_common::State;
use tracer_common::call::SleepKind;

use super::key::{Key, Label};
use crate::model::StackId;
use crate::model::event::{Object, WaitHint};
use crate::model::explanation::{End, OnKind};
use crate::waits::classify::Classifier;
use crate::waits::timeline::{Ending, Sleep, Thread, ThreadId};

/// A sleep as a step, and the thread that explains it if one does.
#[inline]
pub fn step_of(classifier: &Classifier, thread: &Thread, sleep: &Sleep) -> (Key, Option<ThreadId>) {
    let (kind, hint) = (sleep.call.kind(), classifier.hint(thread, sleep));
    let is_on_lock = classifier.is_on_lock(thread, sleep);
    // An fsync waits for the journal too, and the kernel doesn't call that I/O.
    let state = match sleep.state {
        _ if sleep.object == Object::KERNEL_LOCK => State::BLOCKED,
        State::BLOCKED if kind == SleepKind::Sync => State::IOWAIT,
        state => state,
    };
    let timed_out = sleep.ending == Ending::Timer;
    let (on, label) = match kind {
        _ if state == State::STOPPED => (None, Label::None),
        _ if sleep.object == Object::KERNEL_LOCK => (Some(OnKind::Lock), Label::KernelLock),
        _ if sleep.object == Object::MEMORY && sleep.key == 0 => {
            (Some(OnKind::Memory), Label::Reclaim)
        }
        _ if sleep.object == Object::MEMORY => (Some(OnKind::Memory), Label::Object),
        _ if hint == Some(WaitHint::InterpreterLock) => (Some(OnKind::Lock), Label::Gil),
        _ if hint == Some(WaitHint::Pool) => (Some(OnKind::Pool), Label::Pool),
        SleepKind::Futex if is_on_lock => (Some(OnKind::Lock), Label::Futex),
        _ if is_on_lock => (Some(OnKind::Lock), Label::Object),
        _ if sleep.object.is_socket() => (Some(OnKind::Socket), Label::Object),
        _ if sleep.object == Object::PIPE => (Some(OnKind::Pipe), Label::Object),
        _ if sleep.object == Object::FILE => (Some(OnKind::File), Label::Object),
        SleepKind::Timer => (Some(OnKind::Timer), Label::Timer),
        SleepKind::Sync => (Some(OnKind::File), Label::Sync),
        SleepKind::PageFault => (Some(OnKind::Memory), Label::PageFault),
        _ if state == State::IOWAIT => (Some(OnKind::Other), Label::Disk),
        SleepKind::Child => (Some(OnKind::Child), Label::Child),
        _ if timed_out => (Some(OnKind::Timer), Label::Timeout),
        SleepKind::Futex => (Some(OnKind::Other), Label::Futex),
        SleepKind::Poll => (Some(OnKind::Other), Label::Poll),
        SleepKind::ReadWrite | SleepKind::Other => (None, Label::None),
    };
    let explains_itself = matches!(state, State::IOWAIT | State::STOPPED)
        || on == Some(OnKind::Timer)
        || sleep.object == Object::MEMORY;
    let (waker, end) = match sleep.ending {
        _ if explains_itself => (None, None),
        Ending::Thread(id) | Ending::Owner(id) => (Some(id), None),
        Ending::Open => (None, Some(End::StillWaiting)),
        Ending::Kill => (None, Some(End::Killed)),
        Ending::Deadlock => (None, Some(End::Deadlock)),
        Ending::Timer => (None, Some(End::TimedOut)),
        // A kernel thread does many jobs, and its past says nothing of this one.
        Ending::KernelThread => (None, Some(End::KernelThread)),
        Ending::Outside => (None, Some(End::Outside)),
        Ending::Interrupt if on == Some(OnKind::Socket) => (None, Some(End::Network)),
        Ending::Interrupt => (None, Some(End::Interrupt)),
        Ending::Missed => (None, Some(End::Missed)),
    };
    let key = Key {
        stack: match sleep.is_stack_a_guess {
            true => StackId::default(),
            false => sleep.stack,
        },
        label,
        peer: match on {
            _ if state == State::IOWAIT => sleep.disk.into(),
            Some(OnKind::Socket) => sleep.key,
            _ => 0,
        },
        ..Key::new(thread.family, state, on, end)
    };
    (key, waker)
}
