//! The sampled stacks by slice, for the script's flame graph.

use foldhash::HashMap;
use serde::Serialize;

use super::directory::Directory;
use super::series::Grid;
use crate::analysis::History;
use crate::model::{Name, ProcessGroup};
use crate::text::{escaped, shorten};

const MAX_NAME_WIDTH: usize = 200;

#[derive(Default, Serialize)]
pub struct Stacks {
    names: Vec<String>,
    all: Vec<Stack>,
}

#[derive(Serialize)]
struct Stack {
    host: usize,
    rows: Vec<usize>,
    /// Places in `names`: its process's name, and then its frames from the outermost.
    path: Vec<usize>,
    /// Slices, each with its nanoseconds.
    times: Vec<(usize, u64)>,
}

pub fn of(history: &History, directory: &Directory, grid: &Grid) -> Stacks {
    let (mut stacks, mut places) = (Stacks::default(), HashMap::<&Name, usize>::default());
    for (host, history) in history.hosts.values().enumerate() {
        let mut all = Vec::from_iter(&history.flames.0);
        all.sort_unstable_by_key(|it| it.0);
        for (stack, cells) in all {
            let path = [&stack.comm].into_iter().chain(&stack.frames).map(|name| {
                *places.entry(name).or_insert_with(|| {
                    (stacks.names).push(shorten(&escaped(name), MAX_NAME_WIDTH).into());
                    stacks.names.len() - 1
                })
            });
            let group =
                ProcessGroup::of_pids(stack.comm.clone(), stack.cgroup.clone(), vec![stack.pid]);
            let stack = Stack {
                host,
                rows: directory.rows_of(host, &group),
                path: path.collect(),
                times: cells
                    .iter()
                    .map(|(place, &ns)| (grid.index(place), ns))
                    .collect(),
            };
            stacks.all.push(stack);
        }
    }
    stacks
}
