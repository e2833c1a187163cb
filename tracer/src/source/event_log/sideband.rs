//! Keeps what comes by the ring of samples: stacks, the names of objects, requests to disks, and the states that threads were found in.

use foldhash::{HashMap, HashSet};
use tracer_common::State;
use tracer_common::call::{Call, SYSCALLS, SleepKind};
use tracer_common::event_log::{DiskRequest, Found, ObjectName, event, form};
use tracer_common::stacks::{Sample, kind};
use tracer_common::vigil::Overrun;

use super::decode::{self, decode};
use super::frames::{shape, without_interpreter};
use super::objects;
use crate::model::event::{DiskId, Event, Hold};
use crate::model::{Cgroup, Name, StackId, Tid};
use crate::source::profile::samples::Keeper;
use crate::stack::{Location, Stacks};

/// Files and sockets past this many have no names.
const MAX_OBJECTS: usize = 1 << 16;
/// While the log is not being read, this many requests to disks are kept: the latest.
const MAX_REQUESTS: usize = 1 << 15;

pub struct Sideband {
    /// Those that have not been passed on yet, with their times.
    pub events: Vec<(u64, Event)>,
    pub stacks: Stacks,
    pub used: HashSet<StackId>,
    /// How many samples there have been.
    pub count: u64,
    /// Stacks that there was no room for.
    pub dropped: u64,
    pub objects: HashMap<u64, Name>,
    /// The holds on kernel locks that were found.
    pub holds: Vec<Hold>,
    /// The ids of the cgroups that requests were charged to, until they are put in `cgroups` by their keys.
    pub charged: HashSet<u64>,
    pub cgroups: HashMap<u64, Cgroup>,
    pub overruns: Vec<Overrun>,
    /// The processes that have been seen to run Python.
    pub pythons: HashSet<u32>,
    /// By the hooks' key. Several paths to one disk share an id.
    disks: HashMap<u64, DiskId>,
    calls: [u8; SYSCALLS],
}

impl Sideband {
    pub fn new(calls: [u8; SYSCALLS]) -> Self {
        Self {
            events: Vec::new(),
            stacks: Stacks::default(),
            used: HashSet::default(),
            count: 0,
            dropped: 0,
            objects: HashMap::default(),
            holds: Vec::new(),
            charged: HashSet::default(),
            cgroups: HashMap::default(),
            overruns: Vec::new(),
            pythons: HashSet::default(),
            disks: HashMap::default(),
            calls,
        }
    }

    pub fn is_large(&self) -> bool {
        self.stacks.is_large()
            || self.objects.len() + self.cgroups.len() >= MAX_OBJECTS
            || self.pythons.len() >= MAX_OBJECTS
    }

    /// Drops the earliest events if many are waiting, as the log overwrites its own. Sleepers' stacks stay: they are few, and are taken only once.
    pub fn make_room(&mut self) {
        if self.events.len() > 2 * MAX_REQUESTS {
            let mut old = self.events.len() - MAX_REQUESTS;
            self.events.retain(|(_, event)| {
                old = old.saturating_sub(1);
                old == 0 || matches!(event, Event::OffCpu { .. } | Event::Stored { .. })
            });
        }
    }

    fn disk(&mut self, key: u64) -> DiskId {
        let next = self.disks.len() as DiskId + 1;
        *self.disks.entry(key).or_insert(next)
    }

    fn name(&mut self, name: &ObjectName) {
        let text: Name = objects::text(name).into();
        let key = match name.form {
            form::DISK => {
                let mut known = self.disks.values().copied();
                let namesake = known.find(|&id| self.objects.get(&id.into()) == Some(&text));
                let id = namesake.unwrap_or_else(|| self.disk(name.key));
                self.disks.insert(name.key, id);
                id.into()
            }
            _ if self.objects.len() >= MAX_OBJECTS => return,
            form::PATH | form::PATH_END if name.number != 0 => {
                let (key, disk) = (name.key, self.disk(name.number));
                self.events.push((0, Event::Stored { key, disk }));
                key
            }
            _ => name.key,
        };
        self.objects.insert(key, text);
    }
}

impl Keeper for Sideband {
    fn keep(&mut self, sample: &Sample, frames: &[Location]) {
        self.count += 1;
        // The system call says enough of most waits, and the kernel's frames would split one wait into several.
        let state = State::at(sample.state as u8);
        let kernel_depth = frames
            .iter()
            .take_while(|frame| frame.is_in_kernel())
            .count();
        let call = self.calls.get(sample.registers.system_call as u32 as usize);
        let is_syncing = call.is_some_and(|&call| Call(call).is(SleepKind::Sync));
        let keeps_kernel = state == State::RUN
            || (state == State::BLOCKED && !is_syncing)
            || kernel_depth == frames.len();
        let frames = &frames[if keeps_kernel { 0 } else { kernel_depth }..];
        let frames = &without_interpreter(frames, state == State::RUN);
        let Some(stack) = self.stacks.add(frames) else {
            self.dropped += 1;
            return;
        };
        self.used.insert(stack);
        self.pythons.extend(
            frames
                .iter()
                .any(Location::is_interpreted)
                .then_some(sample.pid),
        );
        let event = match sample.kind {
            kind::RUNNING => Event::OnCpu {
                tid: sample.tid,
                stack,
            },
            _ => Event::OffCpu {
                tid: sample.tid,
                site: sample.site as u32,
                stack,
                shape: shape(frames, sample.registers.sp),
            },
        };
        self.events.push((sample.time_ns, event));
    }

    fn note(&mut self, kind: u64, record: &[u8]) {
        match kind {
            kind::STATE => match bytemuck::pod_read_unaligned(record) {
                Found { record, .. } if record.event == event::HOLD => self.holds.push(Hold {
                    waiter: Tid(record.tid),
                    owner: Tid(record.other),
                    key: record.key,
                    is_certain: false,
                }),
                Found { record, .. } => self.events.push((record.time_ns, decode(&record, 0))),
            },
            kind::OVERRUN => self.overruns.push(bytemuck::pod_read_unaligned(record)),
            kind::REQUEST => {
                let request: DiskRequest = bytemuck::pod_read_unaligned(record);
                let event = decode::request(&request, self.disk(request.disk));
                self.charged
                    .extend(Some(request.cgroup).filter(|&id| id != 0));
                self.events.push((request.time_ns, event));
            }
            _ => self.name(&bytemuck::pod_read_unaligned(record)),
        }
    }
}
