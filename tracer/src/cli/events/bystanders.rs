//! The processes that a live stream's own output sets to work.
//!
//! Each line that they handle causes events, which would be more lines, without end.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use crate::host::task::{self, Task};
use crate::model::tree::ancestors;

#[derive(Default)]
pub(crate) struct Bystanders {
    pub pids: Vec<u32>,
    /// Those other than this process, for the user to know.
    pub readers: Vec<String>,
}

/// This process and, if asked, the rest of its pipeline and the terminal at the end.
pub(crate) fn find(with_readers: bool) -> Bystanders {
    let own_pid = std::process::id() as i32;
    let processes: Vec<Task> = if with_readers {
        task::pids()
            .filter_map(|pid| Task::read(pid, pid))
            .collect()
    } else {
        Vec::new()
    };
    let with_pid = |pid| processes.iter().find(|process| process.pid == pid);
    let line = |own| ancestors(own, |child: &&Task| with_pid(child.parent));
    let ancestors: Vec<_> = with_pid(own_pid).into_iter().flat_map(line).collect();

    let mut readers: Vec<&Task> = Vec::new();
    let mut writers = vec![own_pid];
    while let Some(writer) = writers.pop() {
        let Some(pipe) =
            target(writer, 1).filter(|target| target.to_string_lossy().starts_with("pipe:"))
        else {
            continue;
        };
        for process in &processes {
            if !readers.contains(&process)
                && process.pid != own_pid
                && target(process.pid, 0).as_ref() == Some(&pipe)
            {
                readers.push(process);
                writers.push(process.pid);
            }
        }
    }
    if io::stdout().is_terminal() || (!readers.is_empty() && io::stderr().is_terminal()) {
        readers.extend(
            ancestors
                .into_iter()
                .filter(|ancestor| holds_a_terminal(ancestor.pid)),
        );
    }
    Bystanders {
        pids: readers
            .iter()
            .map(|reader| reader.pid)
            .chain([own_pid])
            .map(i32::cast_unsigned)
            .collect(),
        readers: readers
            .iter()
            .map(|reader| format!("{} ({})", reader.comm, reader.pid))
            .collect(),
    }
}

fn target(pid: i32, fd: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()
}

/// Whether it has the master side of one, as a terminal emulator, sshd, tmux and sudo do.
fn holds_a_terminal(pid: i32) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    descriptors.any(|descriptor| {
        fs::read_link(descriptor.path()).is_ok_and(|target| target.ends_with("ptmx"))
    })
}
