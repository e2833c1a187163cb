//! What the runtimes have in common that park tasks: what is asked at a look, and what is found.

use serde::{Deserialize, Serialize};

use crate::model::task::{Role, TaskState};

/// A chain goes through this many holders.
const MAX_HOLDERS: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
pub enum Wanted {
    /// The tasks of these requests, which are all that the process has read and not answered, and the tasks that they wait behind.
    Of(Vec<Request>),
    All,
}

/// See [`Reader`](tracer_common::requests::Reader).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    pub task: u64,
    pub descriptor: u64,
}

impl Wanted {
    pub fn requests(&self) -> &[Request] {
        match self {
            Self::Of(requests) => requests,
            Self::All => &[],
        }
    }
}

/// Tasks that are alike. `S` is their stack, innermost first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task<S> {
    pub stack: S,
    pub state: TaskState,
    pub count: u64,
    /// The place in [`Tasks::all`] of those that seem to have what these wait for.
    pub holder: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tasks<S> {
    pub all: Vec<Task<S>>,
    /// For each request: the place of its task in `all`, and whether that is inferred.
    pub of_requests: Vec<Option<(usize, bool)>>,
}

impl<S> Tasks<S> {
    pub fn map<T>(self, mut convert: impl FnMut(S) -> T) -> Tasks<T> {
        let task = |task: Task<S>| Task {
            stack: convert(task.stack),
            state: task.state,
            count: task.count,
            holder: task.holder,
        };
        Tasks {
            all: self.all.into_iter().map(task).collect(),
            of_requests: self.of_requests,
        }
    }

    /// The places of a request's task and of each holder in turn.
    pub fn chain(&self, request: usize) -> Vec<(usize, Role)> {
        let Some(&Some((own, is_inferred))) = self.of_requests.get(request) else {
            return Vec::new();
        };
        let mut chain = vec![(
            own,
            if is_inferred {
                Role::LikelyOwn
            } else {
                Role::Own
            },
        )];
        while let Some(holder) = self.all[chain[chain.len() - 1].0].holder {
            if chain.iter().any(|link| link.0 == holder) {
                if let [_, .., last] = &mut chain[..] {
                    last.1 = Role::HolderInCycle;
                }
                break;
            } else if chain.len() > MAX_HOLDERS {
                break;
            }
            chain.push((holder, Role::Holder));
        }
        chain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_that_comes_round_ends_at_the_task_that_closes_the_cycle() {
        let task = |holder| Task {
            stack: (),
            state: TaskState::OnLock,
            count: 1,
            holder: Some(holder),
        };
        let tasks = Tasks {
            all: vec![task(1), task(2), task(1)],
            of_requests: vec![Some((0, true)), None],
        };
        let roles = [Role::LikelyOwn, Role::Holder, Role::HolderInCycle];
        assert_eq!(tasks.chain(0), Vec::from_iter((0..).zip(roles)));
        assert_eq!(tasks.chain(1), []);
    }
}
