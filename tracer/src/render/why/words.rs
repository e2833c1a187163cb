//! The phrases for process groups, steps and stacks. The names in them are not yet escaped.

use std::sync::Arc;

use super::network;
use crate::model::explanation::{End, On, OnKind, Path, Step, Stuck, sum_by};
use crate::model::{Cgroup, Field, Threads};
use crate::render::findings::stalls;
use crate::render::process_group::{listed, named};

/// The processes that the threads are of.
pub fn process(group: &Threads) -> String {
    let host = group.host.as_ref().map(|host| format!(" on {host}"));
    named(&group.processes) + &host.unwrap_or_default()
}

/// The same, with the thread if it is not its process's first.
pub fn thread(group: &Threads) -> String {
    match group.tid.filter(|tid| group.processes.pids[0].0 != tid.0) {
        Some(tid) if group.comm == group.processes.comm => {
            format!("thread {tid} of {}", process(group))
        }
        Some(tid) => format!("thread {} ({tid}) of {}", group.comm, process(group)),
        None => process(group),
    }
}

/// The same, with a count if it is several threads.
pub fn threads(group: &Threads) -> String {
    match group.threads {
        ..=1 => thread(group),
        count => format!("{count} threads of {}", process(group)),
    }
}

/// Such as `thread 7 of pool (5): waiting on a lock that its thread 8 holds`.
pub fn stuck(Stuck { step, owner, .. }: &Stuck) -> String {
    let what = doing(&Step {
        end: None,
        ..step.clone()
    });
    let owner = (owner.as_ref()).map(|owner| format!(" that {} holds", other(owner, &step.group)));
    format!(
        "{}: {what}{}",
        thread(&step.group),
        owner.unwrap_or_default()
    )
}

/// `group`, as one that `waiter` waits for.
pub fn other(group: &Threads, waiter: &Threads) -> String {
    match group.tid {
        _ if group.processes.pids.len() != 1 || !are_of_one_process(group, waiter) => {
            process(group)
        }
        Some(tid) if group.comm == group.processes.comm => format!("its thread {tid}"),
        Some(tid) => format!("its thread {} ({tid})", group.comm),
        None if group.comm == group.processes.comm => "its other threads".into(),
        None => format!("its {} threads", group.comm),
    }
}

fn are_of_one_process(a: &Threads, b: &Threads) -> bool {
    (&a.host, &a.processes.pids) == (&b.host, &b.processes.pids)
}

/// Such as `on 127.0.0.1:80`, for a step that another thread explains.
pub fn channel(step: &Step) -> Option<String> {
    let on = step.on.as_ref()?;
    match on.kind {
        OnKind::Socket if &*on.name == On::SOCKET => Some("on a socket".into()),
        OnKind::Socket | OnKind::Peer | OnKind::Pipe | OnKind::File => {
            Some(format!("on {}", on.name))
        }
        OnKind::Network => Some(format!("on {}, whose TCP window was closed", on.name)),
        OnKind::Lock if on.name.starts_with(On::FUTEX) || &*on.name == On::LOCK => {
            Some("on a lock".into())
        }
        OnKind::Lock if &*on.name == On::GIL => Some("on the GIL".into()),
        OnKind::Lock if &*on.name == On::KERNEL_LOCK => Some("on a lock in the kernel".into()),
        OnKind::Lock => Some(format!("on the lock of {}", on.name)),
        OnKind::Pool => Some("on a semaphore or a pool".into()),
        OnKind::Channel => Some("on a channel or a queue".into()),
        OnKind::Gc => Some("in garbage collection".into()),
        OnKind::Other if &*on.name == On::SYSTEM_CALL => Some("in a system call".into()),
        OnKind::Child => Some("to exit".into()),
        OnKind::Queue => Some(format!("in the {}", on.name)),
        _ => None,
    }
}

/// What a last step was doing, such as `asleep on a timer`.
pub fn doing(step: &Step) -> String {
    let (kind, name) = match &step.on {
        Some(on) => (Some(on.kind), &*on.name),
        None => (None, ""),
    };
    if let Some((kind, passage)) = kind.zip(step.passage()) {
        let notes = [network::certainty(passage)]
            .into_iter()
            .chain(step.end.map(reason));
        let notes = Vec::from_iter(notes).join("; ");
        return format!("{} ({notes})", network::doing(kind, name, passage));
    }
    let what = match (step.state, kind) {
        (_, Some(OnKind::Memory)) if name != On::PAGE_FAULT => memory(step, name),
        (_, Some(OnKind::Gc)) => "in garbage collection".into(),
        (Field::Run, _) => "running".into(),
        (Field::Stopped, _) => "stopped".into(),
        (Field::Unknown, _) => "doing something unseen".into(),
        (_, Some(OnKind::Quota)) => {
            let (path, value) = name.split_at(name.rfind(" (").unwrap_or(name.len()));
            format!(
                "throttled by the quota of {}{value}",
                Cgroup::title_above(step.group.processes.cgroup.as_ref(), path)
            )
        }
        (Field::Runqueue, _) => match holders(step) {
            Some(holders) => format!("waiting for a CPU, behind {holders}"),
            None => "waiting for a CPU".into(),
        },
        (Field::Iowait, _) => disk(step, kind, name),
        (_, Some(OnKind::Timer)) => "asleep on a timer".into(),
        (_, Some(OnKind::Runtime)) if name == On::SCHEDULER => {
            "ready to run, while the runtime's threads ran other tasks".into()
        }
        (_, Some(OnKind::Runtime)) => {
            "waiting inside its runtime or event loop, which tracer can't see into".into()
        }
        (_, Some(OnKind::Child)) => "waiting for a child".into(),
        (_, Some(OnKind::Memory)) => "blocked in a page fault".into(),
        (state, _) => {
            let verb = if state == Field::Blocked {
                "blocked"
            } else {
                "waiting"
            };
            channel(step).map_or(verb.into(), |channel| format!("{verb} {channel}"))
        }
    };
    match step.end {
        Some(end) if step.state == Field::Iowait => format!(
            "{what} (who else had the disk is not known: {})",
            reason(end)
        ),
        Some(end) => format!("{what} ({})", reason(end)),
        None => what,
    }
}

fn memory(step: &Step, name: &str) -> String {
    let why = step
        .group
        .shortage
        .as_deref()
        .and_then(|it| stalls::cause(it, step.group.processes.cgroup.as_ref()));
    let why = why.map_or(String::new(), |why| format!(" ({why})"));
    match name.starts_with(['/', '…']) {
        true => format!("short of memory{why}, reading {name} again"),
        false if step.state == Field::Run => format!("short of memory{why}, reclaiming"),
        false => format!("short of memory{why}"),
    }
}

fn disk(step: &Step, kind: Option<OnKind>, name: &str) -> String {
    let device = step
        .device()
        .map_or(String::new(), |device| format!(" {device}"));
    let what = match kind {
        Some(OnKind::File) if name != On::SYNC => format!(", on {name}"),
        Some(OnKind::Memory) => ", in a page fault".into(),
        _ => String::new(),
    };
    let behind = holders(step).map_or(String::new(), |holders| format!(", behind {holders}"));
    format!("waiting for the disk{device}{what}{behind}")
}

/// Sums culprits by family, the longest first.
pub fn families<'a>(culprits: impl IntoIterator<Item = &'a (Threads, u64)>) -> Vec<(Threads, u64)> {
    sum_by(culprits, |group| group.family)
}

/// Those that had the CPU or the disk for much of a wait, by family.
fn holders(step: &Step) -> Option<String> {
    let families = families(&step.culprits);
    let least_ns = families.first().filter(|_| step.is_behind_others())?.1 / 3;
    let main = families
        .iter()
        .take(2)
        .filter(|family| family.1 >= least_ns);
    Some(listed(main.map(|(group, _)| {
        match group.processes.pids == step.group.processes.pids {
            true => "its own threads".into(),
            false => process(group),
        }
    })))
}

pub fn reason(end: End) -> &'static str {
    match end {
        End::StillWaiting => "not ended",
        End::TimedOut => "timed out",
        End::Deadlock => "deadlock",
        End::Killed => "until its process ended",
        End::Network => "until data came, whose sender was not seen",
        End::NoReply => "until the connection was closed with no reply",
        End::NoPartner => "its other end is not in these dumps",
        End::WakerIdle => "the thread that ended the wait had been idle, so the cause is not known",
        End::OtherClient => "until another client's request came",
        End::Interrupt => "ended by an interrupt",
        End::KernelThread => "ended by a kernel thread",
        End::Outside => "ended from outside this pid namespace",
        End::Missed => "events were lost",
        End::Forgotten => "its events are no longer kept",
        End::TooDeep => "the chain is too long to follow",
        End::TooMany => "there are too many paths",
    }
}

/// Such as `waiting for python3 (54), which was asleep on a timer in main (batch.py:3)`.
pub fn cause(path: &Path) -> String {
    cause_of(&path.steps)
}

/// Such as `its 2 workers, serving nginx (12), were`.
pub fn workers(queue: &Step) -> String {
    let clients = queue
        .clients
        .iter()
        .take(2)
        .map(|(group, _)| process(group));
    let clients = Some(listed(clients)).filter(|_| !queue.clients.is_empty());
    let clients = clients.map_or(String::new(), |clients| format!(", serving {clients},"));
    match queue.on.as_ref().and_then(|on| on.workers) {
        Some(count @ 2..) => format!("its {count} workers{clients} were"),
        _ => format!("its one worker{clients} was"),
    }
}

fn cause_of(steps: &[Arc<Step>]) -> String {
    let [first, ..] = steps else {
        return String::new();
    };
    let (earlier, step) = (&steps[..steps.len() - 1], &steps[steps.len() - 1]);
    if let Some(at) = earlier.iter().position(|step| step.is_on(OnKind::Queue)) {
        let (queue, rest) = (&steps[at], &steps[at + 1..]);
        let whom = match at {
            0 => String::new(),
            _ => format!(" for {},", other(&queue.group, &first.group)),
        };
        let place = channel(queue).unwrap_or_default();
        return format!(
            "waiting{whom} {place}, while {} {}",
            workers(queue),
            cause_of(rest)
        );
    }
    let what = doing_at(step);
    if let Some(waiter) = earlier.iter().find(|step| step.task.is_some()) {
        return through_tasks(first, waiter, &what);
    }
    match earlier {
        [] => what,
        _ => {
            let is_plural = step.group.processes.pids.len() > 1
                || (step.group.tid.is_none() && are_of_one_process(&step.group, &first.group));
            let verb = if is_plural { "were" } else { "was" };
            format!(
                "waiting for {}, which {verb} {what}",
                other(&step.group, &first.group)
            )
        }
    }
}

/// Such as `asleep on a timer in main (batch.py:3)`.
fn doing_at(step: &Step) -> String {
    let (what, place) = (doing(step), &step.place);
    match () {
        () if place.is_empty() || step.state == Field::Runqueue => what,
        () if step.state == Field::Run || !what.contains([',', '(']) => {
            format!("{what} in {place}")
        }
        () => format!("{what}, in {place}"),
    }
}

/// `waiter` is the first task of a chain, and `what` is what the last was doing.
fn through_tasks(first: &Step, waiter: &Step, what: &str) -> String {
    let behind = format!("{}, behind a task that was {what}", doing_at(waiter));
    match are_of_one_process(&waiter.group, &first.group) {
        true => behind,
        false => format!("waiting for {}, which was {behind}", process(&waiter.group)),
    }
}
