//! The file of `why --capture`, and what a selection means for one that is read again.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Error, Result, bail};
use foldhash::HashSet;

use super::Usage;
use crate::capture::{Capture, Start, Writer};
use crate::model::event::{Event, Hold, Listener, Namer, Who};
use crate::model::{Health, Pid, Selection, first_few};
use crate::sink::destination::Destination;

/// Refuses a path at which the capture would be mixed with the answer, or with anything else.
pub fn check_path(path: &Path, output: Option<&Path>) -> Result<()> {
    let refuse = |why: &str| bail!(Usage(format!("--capture {why}: choose another file")));
    if path == Path::new("-") {
        return refuse("can't go to standard output");
    }
    let file = fs::metadata(path).ok();
    let id = |file: &Metadata| (file.dev(), file.ino());
    let is_same = |other: &Path| {
        let ids = file.as_ref().zip(fs::metadata(other).ok());
        ids.is_some_and(|(file, other)| id(file) == id(&other))
            || path::absolute(path).ok() == path::absolute(other).ok()
    };
    if output.is_some_and(is_same) {
        return refuse("and -o name the same file");
    }
    if is_same("/dev/stdout".as_ref()) || is_same("/dev/stderr".as_ref()) {
        return refuse("names the file that standard output or standard error goes to");
    }
    // A link is appended to, and a capture can't follow anything.
    if path.is_symlink() && file.is_some_and(|file| file.is_file() && file.len() > 0) {
        return refuse("names a link to a file that is not empty");
    }
    Ok(())
}

/// Writes the capture, if one is wanted. If that fails the watch goes on, since its answer may not be had again.
#[derive(Default)]
pub struct Recorder {
    writer: Option<Writer<Destination>>,
    failure: Option<Error>,
}

impl Recorder {
    pub fn create(path: &Path, start: Start) -> Result<Self> {
        Ok(Self {
            writer: Some(Writer::new(Destination::create(path)?, start)?),
            failure: None,
        })
    }

    /// A listener that tells `other` all that it records.
    pub fn beside<'a, L>(&'a mut self, other: &'a mut L) -> Both<'a, L> {
        Both(self.writer.as_mut(), other)
    }

    pub fn cut(&mut self, end_ns: u64, namer: &dyn Namer) {
        match self.writer.take().map(|writer| writer.cut(end_ns, namer)) {
            Some(Ok(writer)) => self.writer = Some(writer),
            Some(Err(error)) => {
                crate::text::say(format_args!(
                    "tracer: warning: the capture stops here, and tracing goes on: {error:#}"
                ));
                self.failure = Some(error);
            }
            None => {}
        }
    }

    pub fn finish(self, holds: &[Hold], health: &Health, namer: &dyn Namer) -> Result<()> {
        let finish = |writer: Writer<_>| writer.finish(holds, health, namer).err();
        let failure = self.failure.or_else(|| self.writer.and_then(finish));
        failure.map_or(Ok(()), |error| {
            Err(error.context("the capture is cut short"))
        })
    }
}

pub struct Both<'a, L>(Option<&'a mut Writer<Destination>>, &'a mut L);

impl<L: Listener> Listener for Both<'_, L> {
    #[inline]
    fn add(&mut self, time_ns: u64, event: Event) {
        if let Some(writer) = &mut self.0 {
            writer.add(time_ns, event);
        }
        self.1.add(time_ns, event);
    }

    fn name(&mut self, who: Who, earlier: usize) {
        if let Some(writer) = &mut self.0 {
            writer.name(who.clone(), earlier);
        }
        self.1.name(who, earlier);
    }
}

/// Which of a capture's selected threads a selection keeps. It can add none, since the others' waits lack stacks and objects.
pub fn narrowing<'a>(
    capture: &Capture,
    selection: &'a Selection,
) -> Result<impl Fn(&Who) -> bool + use<'a>> {
    let tree = descendants(capture, selection.tree);
    let keeps = move |who: &Who| {
        selection.names_thread(who.pid, who.tid, tree.contains(&who.pid))
            && selection.admits(&who.process_comm, who.cgroup.as_ref())
    };
    let selected = || capture.selected.values();
    let pid = (selection.pids.iter()).find(|&&pid| !selected().any(|who| who.pid == pid));
    let tid = (selection.tids.iter()).find(|&&tid| !selected().any(|who| who.tid == tid));
    let fault = match (pid, tid) {
        (Some(pid), _) => format!("process {pid} was not selected"),
        (_, Some(tid)) => format!("thread {tid} was not selected"),
        _ if selection.is_everything() || selected().any(&keeps) => return Ok(keeps),
        _ => "no such thread was selected".into(),
    };
    let mut processes: Vec<_> = selected().collect();
    processes.dedup_by_key(|who| who.pid);
    let name = |who: &&Who| format!("{} ({})", crate::text::escaped(&who.process_comm), who.pid);
    let listed = first_few(processes.iter().map(name), 8, |others| {
        format!("and {others} more")
    });
    bail!(Usage(format!(
        "{fault} when the capture was made, and a selection can only narrow that one: give none, or choose among {}",
        listed.join(", ")
    )))
}

/// With `root` itself.
fn descendants(capture: &Capture, root: Option<Pid>) -> HashSet<Pid> {
    let (mut tree, mut due) = (HashSet::default(), Vec::from_iter(root));
    while let Some(pid) = due.pop() {
        if tree.insert(pid) {
            let children = capture.children.range((pid, Pid(0))..=(pid, Pid(u32::MAX)));
            due.extend(children.map(|&(_, child)| child));
        }
    }
    tree
}
