//! Chooses a table's lines: the top rows, their threads, and a total for the others.

use std::collections::HashMap;
use std::sync::Arc;

use crate::analysis::{self, Fold, Ranked, Summary};
use crate::model::{
    By, Cgroup, Fate, Figures, Group, Name, PodName, Process, ProcessKey, Quota, Selection,
    SortKey, Thread, ThreadState,
};
use crate::render::DEFAULT_TOP;
use crate::render::figures::figure;
use crate::text::units::{counted, duration};

#[derive(Default)]
pub struct Line {
    /// A pid or a tid. A line for several processes has none.
    pub id: Option<u32>,
    pub name: Name,
    pub cgroup: Option<Cgroup>,
    /// Of a group whose name is its pod's.
    pub pod: Option<PodName>,
    pub host: Option<Name>,
    pub quota: Option<Arc<Quota>>,
    pub thread_count: u64,
    pub state: Option<ThreadState>,
    pub figures: Figures,
    /// Whether it is the total of the rows that were left out.
    pub is_rest: bool,
    /// The process whose threads go under this line.
    process: Option<ProcessKey>,
}

impl Line {
    /// A figure as a cell. The longest wait may be one that has not ended.
    pub fn figure(&self, key: SortKey) -> String {
        match self.figures.unended_wait_ns(self.thread_count) {
            Some(ns) if key == SortKey::MaxWait => format!(">{}", duration(ns)),
            _ => figure(key, key.figure(&self.figures)),
        }
    }
}

impl Ranked for Line {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn label(&self) -> (u32, &Name) {
        (self.id.unwrap_or(u32::MAX), &self.name)
    }
}

pub fn of(summary: &Summary, selection: &Selection) -> Vec<Line> {
    let mut threads: HashMap<ProcessKey, Vec<Line>> = HashMap::new();
    let is_nested = selection.by.unwrap_or_default() == By::Process;
    for row in summary.total.threads.iter().filter(|_| is_nested) {
        let mut line = thread(row);
        line.name = format!("  {}", line.name).into();
        threads.entry(row.process).or_default().push(line);
    }
    let mut lines = Vec::new();
    for line in unnested(summary, selection) {
        let own = line.process.and_then(|key| threads.remove(&key));
        lines.push(line);
        lines.extend(top(own.unwrap_or_default(), selection, "  "));
    }
    lines
}

/// The same, with no threads under the processes.
pub fn unnested(summary: &Summary, selection: &Selection) -> Vec<Line> {
    let total = &summary.total;
    let by = selection.by.unwrap_or_default();
    if by == By::Thread {
        let hosts: HashMap<_, _> = total.processes.iter().map(|p| (p.key, &p.host)).collect();
        let line = |row: &Thread| Line {
            host: hosts.get(&row.process).and_then(|&host| host.clone()),
            ..thread(row)
        };
        return top(total.threads.iter().map(line).collect(), selection, "");
    }
    if let Some(groups) = analysis::group_with(total, &summary.folds, by) {
        return top(groups.into_iter().map(group).collect(), selection, "");
    }

    let processes = total.processes.iter().map(process);
    let mut namesakes: HashMap<_, u64> = HashMap::new();
    for fold in summary.folds.iter() {
        *namesakes.entry((&fold.sum.comm, &fold.parent)).or_default() += 1;
    }
    let folds = summary.folds.iter();
    let processes =
        processes.chain(folds.map(|f| fold(f, namesakes[&(&f.sum.comm, &f.parent)] > 1)));
    top(processes.collect(), selection, "")
}

fn top(mut lines: Vec<Line>, selection: &Selection, indent: &str) -> Vec<Line> {
    analysis::sort(&mut lines, selection.sort.unwrap_or_default());
    let others = lines.split_off(selection.top.unwrap_or(DEFAULT_TOP).min(lines.len()));
    if !others.is_empty() {
        let mut sum = Line {
            name: format!("{indent}({})", counted(others.len() as u64, "other")).into(),
            is_rest: true,
            ..Line::default()
        };
        for other in others {
            sum.thread_count += other.thread_count;
            sum.figures.add(&other.figures);
        }
        lines.push(sum);
    }
    lines
}

fn process(process: &Process) -> Line {
    Line {
        id: Some(process.key.pid.0),
        name: match process.exit.as_ref().map(|it| it.fate) {
            _ if !process.exited => process.comm.clone(),
            None | Some(Fate::SUCCESS) => format!("{} (exited)", process.comm).into(),
            Some(Fate::OomKill) => format!("{} (OOM-killed)", process.comm).into(),
            Some(fate) => format!("{} ({})", process.comm, fate.words()).into(),
        },
        cgroup: process.cgroup.clone(),
        pod: None,
        host: process.host.clone(),
        quota: None,
        thread_count: process.thread_count,
        state: None,
        figures: process.figures.clone(),
        is_rest: false,
        process: Some(process.key),
    }
}

/// The parent's pid takes room, so it is there only to tell namesakes apart.
fn fold(fold: &Fold, has_namesake: bool) -> Line {
    let line = process(&fold.sum);
    if fold.count == 1 {
        return line;
    }
    let pid = fold.sum.family.as_ref().map(|family| family.pid);
    let parent = match (&fold.parent, pid) {
        (Some(name), Some(pid)) if has_namesake => Some(format!(" ({name} {pid})")),
        (Some(name), _) => Some(format!(" ({name})")),
        (None, pid) => pid.map(|pid| format!(" (process {pid})")),
    };
    let name = format!(
        "{} ×{}{}",
        fold.sum.comm,
        fold.count,
        parent.unwrap_or_default()
    );
    Line {
        id: None,
        name: name.into(),
        ..line
    }
}

fn thread(thread: &Thread) -> Line {
    Line {
        id: Some(thread.tid.0),
        name: thread.comm.clone(),
        thread_count: 1,
        state: Some(thread.state),
        figures: thread.figures.clone(),
        ..Line::default()
    }
}

fn group(group: Group) -> Line {
    Line {
        name: match group.process_count {
            1 => group.name().clone(),
            count => format!("{} ×{count}", group.name()).into(),
        },
        pod: group.pod,
        host: group.host,
        quota: group.quota,
        thread_count: group.thread_count,
        figures: group.figures,
        ..Line::default()
    }
}
