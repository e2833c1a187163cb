//! Tells from the frames of asyncio's tasks what each waits for, which request it serves, and who has its lock or its pool.

use foldhash::HashMap;

use super::asyncio::Awaiting;
use crate::model::Frame;
use crate::model::task::TaskState;
use crate::stack::runtime::tasks::{Task, Tasks, Wanted};

/// `named` gives a task's frames, innermost first.
pub fn of(
    awaiting: &[Awaiting],
    wanted: &Wanted,
    mut named: impl FnMut(&Awaiting) -> Vec<Frame>,
) -> Tasks<Vec<Frame>> {
    let mut queued: HashMap<u64, u64> = HashMap::default();
    for task in awaiting.iter().filter(|it| it.descriptor.is_some()) {
        *queued.entry(task.subject.0).or_default() += 1;
    }
    let (mut all, mut subjects) = (Vec::<Task<_>>::new(), Vec::new());
    let mut inside = HashMap::<_, Vec<_>>::default();
    let (mut places, mut by_descriptor) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    for task in awaiting {
        let positions = task.frames.iter().map(|it| (it.0.code, it.0.instruction));
        let is_shared = queued.get(&task.subject.0) > Some(&1);
        // Each lock has its own holder.
        let lock = Some(task.subject.0).filter(|it| task.entered.contains(it));
        let key = (Vec::from_iter(positions), &task.subject.1, is_shared, lock);
        let at = *places.entry(key).or_insert_with(|| {
            let stack = named(task);
            subjects.push(task.subject.0);
            all.push(Task {
                state: state(&stack, &task.subject.1, is_shared),
                stack,
                count: 0,
                holder: None,
            });
            all.len() - 1
        });
        all[at].count += 1;
        for &object in task.entered.iter().filter(|&&it| it != task.subject.0) {
            inside.entry(object).or_default().push(at);
        }
        (task.descriptor.into_iter()).for_each(|it| by_descriptor.entry(it).or_default().push(at));
    }
    for (at, subject) in subjects.iter().enumerate() {
        let holders = inside.get(subject).filter(|_| all[at].state.has_holders());
        all[at].holder = holders.and_then(|it| it.iter().copied().max_by_key(|&it| all[it].count));
    }
    // A task that awaits another has that one's frames too.
    let of_connection = |tasks: &Vec<usize>| {
        let deepest = *tasks.iter().max_by_key(|&&at| all[at].stack.len())?;
        let is_part = |&at: &usize| all[deepest].stack.starts_with(&all[at].stack);
        Some((deepest, !tasks.iter().all(is_part)))
    };
    let requests = wanted.requests().iter();
    let of_requests = requests.map(|it| of_connection(by_descriptor.get(&it.descriptor)?));
    Tasks {
        of_requests: of_requests.collect(),
        all,
    }
}

fn is_asyncios(frame: &Frame) -> bool {
    frame.contains(" (asyncio/")
}

/// `subject` is the type of the innermost frame's first argument. It `is_shared` if several requests await it.
fn state(stack: &[Frame], subject: &str, is_shared: bool) -> TaskState {
    let Some(innermost) = stack.first().filter(|it| is_asyncios(it)) else {
        return TaskState::OnOther;
    };
    match subject {
        _ if innermost.starts_with("sleep ") => TaskState::OnLoopTimer,
        "Lock" => TaskState::OnLock,
        "Semaphore" | "BoundedSemaphore" => TaskState::OnPool,
        _ if subject.ends_with("Queue") && is_shared => TaskState::OnPool,
        _ if subject.ends_with("Queue") => TaskState::OnChannel,
        _ if innermost.contains("asyncio/streams.py") => TaskState::OnSocket,
        _ => TaskState::OnOther,
    }
}
