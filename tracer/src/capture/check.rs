//! Turns stored events into the model's, and refuses those that no kernel gives, on which the analysis could overflow or crawl.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use tracer_common::State;
use tracer_common::call::Call;

use super::limits::{MAX_DAYS, MAX_LENGTH_NS};
use super::wire;
use crate::model::event::{Event, Maker, OUTSIDE, Object, Shape, SocketEvent, Wait, Waker, Wakeup};
use crate::model::task::Sighting;
use crate::model::{CallKind, StackId};

/// The kernel's `PID_MAX_LIMIT`, and its largest `NR_CPUS`.
const MAX_TID: u32 = 1 << 22;
const MAX_CPUS: u32 = 8192;
const MAX_DISKS: u32 = 1 << 16;
/// A clock that counts from boot takes 146 years to get here.
const MAX_START_NS: u64 = 1 << 62;
/// At each cut and each gap the analysis visits every thread, CPU and disk. It may make this many visits for each
/// byte of records, after some free ones. A real capture names each thread at each cut, which takes a dozen bytes.
const VISITS_PER_BYTE: u64 = 64;
const FREE_VISITS: u64 = 1 << 26;

pub struct Checker {
    start_ns: u64,
    /// The time of the last event, the latest of any, and that of the last cut.
    last_ns: u64,
    latest_ns: u64,
    pub cut_ns: u64,
    tids: HashSet<u32>,
    /// Each may start another thread with the same tid.
    births_and_deaths: u64,
    cpus: u32,
    disks: u32,
    visits: u64,
}

impl Checker {
    pub fn new(start: wire::Start) -> Result<Self> {
        let (start_ns, offset_ns) = (start.start_ns, start.wall_clock_offset_ns);
        ensure!(
            start_ns <= MAX_START_NS && i64::try_from(offset_ns).is_ok(),
            "its start is out of range"
        );
        Ok(Self {
            start_ns,
            last_ns: start_ns,
            latest_ns: start_ns,
            cut_ns: start_ns,
            tids: HashSet::default(),
            births_and_deaths: 0,
            cpus: 0,
            disks: 0,
            visits: 0,
        })
    }

    pub fn cut(&mut self, end_ns: u64, bytes: u64) -> Result<()> {
        ensure!(
            self.time(end_ns)? >= self.latest_ns,
            "an interval ends before its events"
        );
        (self.cut_ns, self.latest_ns) = (end_ns, end_ns);
        self.visit_all(bytes)
    }

    fn visit_all(&mut self, bytes: u64) -> Result<()> {
        let threads = self.tids.len() as u64 + self.births_and_deaths;
        self.visit(threads + u64::from(self.cpus + self.disks), bytes)
    }

    fn visit(&mut self, count: u64, bytes: u64) -> Result<()> {
        self.visits += count;
        ensure!(
            self.visits <= FREE_VISITS + VISITS_PER_BYTE * bytes,
            "it has far more intervals and gaps than its events can account for"
        );
        Ok(())
    }

    fn time(&self, time_ns: u64) -> Result<u64> {
        ensure!(
            time_ns <= self.start_ns + MAX_LENGTH_NS,
            "a time is over {MAX_DAYS} days after its start"
        );
        Ok(time_ns)
    }

    fn tid(&mut self, tid: u32) -> Result<u32> {
        ensure!(
            tid <= MAX_TID || tid == OUTSIDE,
            "no thread has the id {tid}"
        );
        self.tids.insert(tid);
        Ok(tid)
    }

    fn cpu(&mut self, cpu: u32) -> Result<u32> {
        ensure!(
            cpu < MAX_CPUS,
            "it has CPU {cpu}, and the limit is {MAX_CPUS} CPUs"
        );
        self.cpus = self.cpus.max(cpu + 1);
        Ok(cpu)
    }

    fn disk(&mut self, disk: u32) -> Result<u32> {
        ensure!(disk <= MAX_DISKS, "it has over {MAX_DISKS} disks");
        self.disks = self.disks.max(disk);
        Ok(disk)
    }

    fn wait(&mut self, wait: wire::Wait) -> Wait {
        let state = State::at(wait.state);
        self.births_and_deaths += u64::from(state == State::DEAD);
        Wait {
            state,
            call: Call(wait.call),
            object: Object(wait.object),
            site: wait.site,
            key: wait.key.into(),
        }
    }

    /// An event with its time. `bytes` of records have been read.
    pub fn event(&mut self, step_ns: i64, event: wire::Event, bytes: u64) -> Result<(u64, Event)> {
        let time_ns = self.time(self.last_ns.wrapping_add_signed(step_ns))?;
        (self.last_ns, self.latest_ns) = (time_ns, self.latest_ns.max(time_ns));
        let event = match event {
            wire::Event::Switch {
                cpu,
                prev,
                wait,
                next,
                throttled_ns,
            } => Event::Switch {
                cpu: self.cpu(cpu)?,
                prev: self.tid(prev)?,
                wait: self.wait(wait),
                next: self.tid(next)?,
                throttled_ns,
            },
            wire::Event::Waking {
                tid,
                waker,
                socket,
                key,
                sent_ago_ns,
            } => {
                let wakeup = Wakeup {
                    waker: waker.into(),
                    socket: Object(socket),
                    key: key.into(),
                    sent_ns: sent_ago_ns.map_or(0, |ns| time_ns.wrapping_sub(ns.cast_unsigned())),
                };
                if let Waker::Thread(waker) = wakeup.waker {
                    self.tid(waker)?;
                }
                let tid = self.tid(tid)?;
                Event::Waking { tid, wakeup }
            }
            wire::Event::Birth { tid, creator, cpu } => {
                self.births_and_deaths += 1;
                Event::Birth {
                    tid: self.tid(tid)?,
                    creator: self.tid(creator)?,
                    cpu: self.cpu(cpu)?,
                }
            }
            wire::Event::Migration { tid, cpu } => Event::Migration {
                tid,
                cpu: self.cpu(cpu)?,
            },
            wire::Event::Found {
                tid,
                cpu,
                wait,
                since_ns,
            } => Event::Found {
                tid: self.tid(tid)?,
                cpu: self.cpu(cpu)?,
                wait: self.wait(wait),
                since_ns: self.time(since_ns)?,
            },
            wire::Event::OffCpu {
                tid,
                site,
                stack,
                depth,
                caller,
            } => Event::OffCpu {
                tid,
                site,
                stack: StackId(stack),
                shape: Shape {
                    depth,
                    caller: caller.into(),
                },
            },
            wire::Event::OnCpu {
                tid,
                stack,
                is_stalled,
            } => Event::OnCpu {
                tid,
                stack: StackId(stack),
                is_stalled,
            },
            wire::Event::Request {
                disk,
                id,
                stage,
                bytes,
                is_read,
                maker,
            } => {
                let maker = maker.map(Maker::from);
                if let Some(Maker::Thread(tid)) = maker {
                    self.tid(tid)?;
                }
                Event::Request {
                    disk: self.disk(disk)?,
                    id: id.into(),
                    stage: stage.into(),
                    bytes,
                    is_read,
                    maker,
                }
            }
            wire::Event::Stored { key, disk } => Event::Stored {
                key: key.into(),
                disk: self.disk(disk)?,
            },
            wire::Event::Stalled { tid, ns } => Event::Stalled { tid, ns },
            wire::Event::RequestsLost { until_ns } => {
                self.visit(self.disks.into(), bytes)?;
                let until_ns = self.time(until_ns)?;
                Event::RequestsLost { until_ns }
            }
            wire::Event::Lost { since_ns } => {
                self.visit_all(bytes)?;
                let since_ns = self.time(since_ns)?;
                Event::Lost { since_ns }
            }
            wire::Event::Socket(socket) => Event::Socket(self.socket(time_ns, socket)?),
            wire::Event::RareSocket(socket, kind, stall) => Event::Socket(SocketEvent {
                kind: kind.into(),
                stall: stall.map(Into::into),
                ..self.socket(time_ns, socket)?
            }),
            wire::Event::Transit(transit) => Event::Transit(transit.into()),
            wire::Event::Task {
                connection,
                began_ago_ns,
                role,
                state,
                stack,
            } => Event::Task {
                connection,
                began_ns: time_ns.wrapping_sub(began_ago_ns.cast_unsigned()),
                sighting: Sighting {
                    role: role.into(),
                    state: state.into(),
                    stack: StackId(stack),
                },
            },
        };
        Ok((time_ns, event))
    }

    fn socket(&mut self, time_ns: u64, socket: wire::Socket) -> Result<SocketEvent> {
        ensure!(socket.connection != 0, "a connection has no id");
        let began_ns =
            (socket.began_ago_ns).map_or(0, |ns| time_ns.wrapping_sub(ns.cast_unsigned()));
        Ok(SocketEvent {
            step: socket.step.into(),
            tid: self.tid(socket.tid)?,
            connection: socket.connection,
            is_accepted: socket.is_accepted,
            address: socket.address.into(),
            began_ns: self.time(began_ns)?,
            takes_turns: socket.takes_turns,
            is_unread: socket.is_unread,
            is_listen_queue: socket.is_listen_queue,
            kind: CallKind::Exchange,
            stall: None,
            tag: 0,
        })
    }
}
