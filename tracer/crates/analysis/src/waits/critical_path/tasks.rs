//! Explains the time in which a runtime had set a request aside, by where its task was seen to be.

use tracer_common::State;

use super::key::{Key, Label};
use super::walk::Walk;
use crate::model::StackId;
use crate::model::explanation::{End, OnKind, TaskStep};
use crate::model::task::{Role, Sighting, TaskState};
use crate::waits::timeline::{Exchange, Part};

/// Explains `part`, which is within `leg`. What no look tells of ends at `unseen`.
pub fn explain(walk: &mut Walk, request: &Exchange, [leg, part]: [Part; 2], unseen: Key) {
    let mut at_ns = part.0;
    for (chain, (_, to_ns)) in request.sightings.divide(leg) {
        let piece = (at_ns, to_ns.clamp(at_ns, part.1));
        at_ns = piece.1;
        match chain[0].state {
            _ if piece.0 == piece.1 => {}
            // A call would be a leg of its own. This task may have passed the request on, and gone back to its client's socket.
            TaskState::OnSocket => _ = walk.end_at(unseen, piece),
            _ => {
                let mut keys = Vec::from_iter(chain.iter().map(|it| key(unseen.family, it)));
                let last = chain[chain.len() - 1];
                keys[chain.len() - 1].end = match last.role {
                    Role::HolderInCycle if request.is_open() => Some(End::Deadlock),
                    _ if chain[0].state.has_holders() => None,
                    _ => unseen.end,
                };
                let (id, ns) = (walk.end_through(&keys, piece), walk.ns(piece));
                if last.state == TaskState::Running {
                    walk.tree.node(id).stacks.add(last.stack, ns, || ());
                }
            }
        }
    }
    if at_ns < part.1 {
        walk.end_at(unseen, (at_ns, part.1));
    }
}

/// Where a request's task waited during a call, if it was seen to.
pub fn stack_in(request: &Exchange, call: Part) -> StackId {
    let seen = request.sightings.divide(call);
    let waits = seen.filter(|(chain, _)| chain[0].role == Role::Own);
    let longest = waits.max_by_key(|(_, (from_ns, to_ns))| to_ns - from_ns);
    longest.map_or_else(StackId::default, |(chain, _)| chain[0].stack)
}

fn key(family: u64, sighting: &Sighting) -> Key {
    let task = Some(TaskStep {
        is_inferred: sighting.role != Role::Own,
    });
    let (on, label) = match sighting.state {
        TaskState::OnCollector => return Key::collecting(family),
        TaskState::Running => {
            return Key {
                task,
                ..Key::new(family, State::RUN, None, None)
            };
        }
        TaskState::Ready => (Some(OnKind::Runtime), Label::Scheduler),
        TaskState::InSystemCall => (Some(OnKind::Other), Label::SystemCall),
        TaskState::OnLock => (Some(OnKind::Lock), Label::Lock),
        TaskState::OnPool => (Some(OnKind::Pool), Label::Pool),
        TaskState::OnChannel => (Some(OnKind::Channel), Label::Channel),
        TaskState::OnTimer | TaskState::OnLoopTimer => (Some(OnKind::Timer), Label::Timer),
        TaskState::OnSocket => (Some(OnKind::Socket), Label::Socket),
        TaskState::OnOther => (None, Label::None),
    };
    Key {
        stack: sighting.stack,
        label,
        task,
        ..Key::new(family, State::SLEEP, on, None)
    }
}
