//! Events as a Perfetto trace. They go in as ftrace events, from which Perfetto itself derives the
//! CPU tracks, thread states and wakeup arrows.

use std::collections::BTreeMap;
use std::convert::Infallible;

use foldhash::HashMap;
use prost::Message;

use super::encoder::{Encoder, for_each_field};
use super::protos::{
    self, FtraceEvent, FtraceEventBundle, Payload, ProcessTree, Trace, TracePacket,
};
use crate::model::Name;
use crate::perf::bytes::until_nul;
use crate::perf::catalog::Catalog;
use crate::perf::format::TaskState;
use crate::perf::record::{Loss, Sample};
use crate::perf::sched::{self, Decoder, Sched, SchedTask, Wake};
use crate::perf::tasks::Tasks;

const EVENTS_PER_FLUSH: usize = 4096;
/// Past this many, threads are forgotten and described again, so that memory is bounded.
const MAX_DESCRIBED: usize = 1 << 16;
const IDLE_PRIO: i32 = 120;

pub(crate) struct Perfetto {
    decoder: Decoder,
    /// Perfetto takes wakeups from `sched_waking` alone, so `sched_wakeup` stands in if need be.
    wake_stage: Wake,
    bundles: BTreeMap<u32, FtraceEventBundle>,
    tree: ProcessTree,
    /// The process that each thread was said to be in, and its name.
    described: HashMap<u32, (u32, Option<Name>)>,
    held: usize,
    latest_ns: u64,
}

impl Perfetto {
    pub fn new(catalog: &Catalog) -> Self {
        Self {
            decoder: Decoder::new(catalog),
            wake_stage: if catalog.has(sched::WAKING) {
                Wake::Begun
            } else {
                Wake::Done
            },
            bundles: BTreeMap::new(),
            tree: ProcessTree::default(),
            described: HashMap::default(),
            held: 0,
            latest_ns: 0,
        }
    }

    fn bundle(&mut self, cpu: Option<u32>) -> &mut FtraceEventBundle {
        let cpu = cpu.unwrap_or(0);
        self.bundles
            .entry(cpu)
            .or_insert_with(|| FtraceEventBundle {
                cpu,
                ..Default::default()
            })
    }

    fn describe(&mut self, tid: u32, tasks: &Tasks) {
        let Some((task, pid)) = tasks.by_kernel_tid(tid) else {
            return;
        };
        let comm = tasks.process_comm(task);
        if self
            .described
            .get(&tid)
            .is_some_and(|known| (known.0, known.1.as_ref()) == (pid, comm))
        {
            return;
        }
        if self.described.len() == MAX_DESCRIBED {
            self.described.clear();
        }
        self.described.insert(tid, (pid, comm.cloned()));
        let ppid = tasks
            .kernel_tid(tasks.get(task.pid).unwrap_or(task).ppid)
            .unwrap_or(0);
        let cmdline = comm.iter().map(|comm| comm.to_string()).collect();
        self.tree.processes.push(protos::Process {
            pid: pid as i32,
            ppid: ppid as i32,
            cmdline,
        });
        self.tree
            .threads
            .extend((tid != pid).then_some(protos::Thread {
                tid: tid as i32,
                tgid: pid as i32,
            }));
    }

    fn payload(&self, sample: &Sample, is_selected: &mut dyn FnMut(u32) -> bool) -> Payload {
        match self.decoder.decode(sample) {
            Some(Sched::Switch { prev, state, next }) => {
                // Only some of an unselected thread's switches are here. Drawn, it would seem to run on.
                let mut drawn = |group: SchedTask| match group.tid != 0 && is_selected(group.tid) {
                    true => named(group),
                    false => ("swapper".into(), 0, IDLE_PRIO),
                };
                let ((prev_comm, prev_pid, prev_prio), (next_comm, next_pid, next_prio)) =
                    (drawn(prev), drawn(next));
                let prev_state = if prev_pid == 0 { 0 } else { state_bits(state) };
                Payload::SchedSwitch(protos::SchedSwitch {
                    prev_comm,
                    prev_pid,
                    prev_prio,
                    prev_state,
                    next_comm,
                    next_pid,
                    next_prio,
                })
            }
            Some(Sched::Wake {
                task,
                stage,
                target_cpu,
            }) if [self.wake_stage, Wake::First].contains(&stage) && is_selected(task.tid) => {
                let (comm, pid, prio) = named(task);
                let waking = protos::SchedWaking {
                    comm,
                    pid,
                    prio,
                    target_cpu: target_cpu.unwrap_or(0) as i32,
                };
                if stage == Wake::First {
                    Payload::SchedWakeupNew(waking)
                } else {
                    Payload::SchedWaking(waking)
                }
            }
            _ => Payload::Generic(generic(sample)),
        }
    }
}

impl Encoder for Perfetto {
    fn event(
        &mut self,
        out: &mut Vec<u8>,
        sample: &Sample,
        tasks: &Tasks,
        is_selected: &mut dyn FnMut(u32) -> bool,
    ) {
        self.latest_ns = sample.time_ns.unwrap_or(self.latest_ns);
        let payload = self.payload(sample, is_selected);
        let pid = match &payload {
            Payload::SchedSwitch(switch) => switch.prev_pid as u32,
            _ => self
                .decoder
                .current(sample)
                .or(sample.task.map(|task| task.tid))
                .unwrap_or(0),
        };
        self.describe(pid, tasks);
        if let Payload::SchedSwitch(switch) = &payload {
            self.describe(switch.next_pid as u32, tasks);
        }
        let event = FtraceEvent {
            timestamp: self.latest_ns,
            pid,
            payload: Some(payload),
        };
        self.bundle(sample.cpu).event.push(event);
        self.held += 1;
        if self.held == EVENTS_PER_FLUSH {
            self.flush(out);
        }
    }

    /// The flag says that events were lost before a bundle's first.
    fn loss(&mut self, out: &mut Vec<u8>, loss: Loss) {
        self.flush(out);
        self.bundle(loss.cpu).lost_events = true;
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        let packet = || TracePacket {
            trusted_packet_sequence_id: 1,
            ..Default::default()
        };
        let bundles = std::mem::take(&mut self.bundles).into_values();
        let mut packets: Vec<_> = bundles
            .map(|bundle| TracePacket {
                ftrace_events: Some(bundle),
                ..packet()
            })
            .collect();
        if !self.tree.processes.is_empty() {
            let process_tree = Some(std::mem::take(&mut self.tree));
            packets.push(TracePacket {
                process_tree,
                timestamp: Some(self.latest_ns),
                ..packet()
            });
        }
        self.held = 0;
        Trace { packet: packets }
            .encode(out)
            .expect("memory takes any write");
    }
}

fn named(group: SchedTask) -> (String, i32, i32) {
    let comm = String::from_utf8_lossy(until_nul(group.padded_comm())).into_owned();
    (
        comm,
        group.tid as i32,
        group.prio().map_or(IDLE_PRIO, |prio| prio as i32),
    )
}

/// Perfetto reads a trace that names no kernel with the state bits of Linux 4.4.
fn state_bits(state: TaskState) -> i64 {
    const LETTERS: &[u8] = b"SDTtXZxKWPN";
    let bit = |letter| {
        LETTERS
            .iter()
            .position(|&known| known == letter)
            .map_or(0, |index| 1 << index)
    };
    if state.is_preempted() {
        return 1 << LETTERS.len();
    }
    state.letters().fold(0, |bits, letter| {
        bits | if letter == b'I' {
            bit(b'D') | bit(b'N')
        } else {
            bit(letter)
        }
    })
}

fn generic(sample: &Sample) -> protos::GenericEvent {
    let mut field = Vec::new();
    let Ok(()) = for_each_field::<Infallible>(sample, |name, value| {
        let int_value = value.as_i64();
        field.push(protos::GenericField {
            name: name.into(),
            int_value,
            str_value: int_value.is_none().then(|| value.to_string()),
        });
        Ok(())
    });
    protos::GenericEvent {
        event_name: sample.event.name.clone(),
        field,
    }
}
