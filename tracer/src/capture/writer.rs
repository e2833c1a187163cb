//! Writes a capture as the events come. Stacks are named at the end, since reading symbols would hold the watch up.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use tracer_common::call::SleepKind;

use super::limits::{MAX_DAYS, MAX_ENTRIES, MAX_LENGTH_NS, MAX_NAMESAKES};
use super::output::Output;
use super::wire::{self, Key, Record, Start};
use crate::model::event::{
    DiskId, Event, Hold, IDLE, Listener, Maker, Namer, OUTSIDE, Object, Wait, Wakeup, Who,
};
use crate::model::{CallKind, Health, Lost, StackId};

/// What a key in an event is of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Futex,
    /// A file, a pipe, a socket or a lock in the kernel.
    Object,
    Disk,
    Cgroup,
}

pub struct Writer<W> {
    out: Output<W>,
    start_ns: u64,
    last_ns: u64,
    stacks: BTreeSet<StackId>,
    keys: HashMap<(Kind, u64), Key>,
    /// The keys that have not been looked up, and those that had no name then.
    fresh: Vec<(Kind, u64)>,
    nameless: Vec<(Kind, u64)>,
    /// What stands for an object's key, and for a request's id.
    numbers: HashMap<u64, u32>,
    requests: HashMap<u64, u32>,
}

impl<W: Write> Listener for Writer<W> {
    fn add(&mut self, time_ns: u64, event: Event) {
        if let Some(event) = self.event(time_ns, event) {
            let step_ns = time_ns.wrapping_sub(self.last_ns).cast_signed();
            self.last_ns = time_ns;
            self.out.put(Record::Event(step_ns, event));
        }
    }

    fn name(&mut self, who: Who, earlier: usize) {
        let shortage = who.shortage.map(|shortage| wire::Shortage {
            limit: (shortage.limit.as_ref())
                .map(|limit| (self.out.text(&limit.cgroup), limit.bytes)),
            is_on_host: shortage.is_on_host,
            refaulted_bytes: shortage.refaulted_bytes,
        });
        let thread = wire::Thread {
            pid: who.pid.0,
            tid: who.tid.0,
            ppid: who.ppid.0,
            comm: self.out.text(&who.comm),
            process_comm: self.out.text(&who.process_comm),
            cgroup: who.cgroup.map(|cgroup| self.out.cgroup(&cgroup)),
            quota: (who.quota).map(|it| (self.out.text(&it.cgroup), it.quota_ns, it.period_ns)),
            shortage,
            is_thrashing: who.is_thrashing,
            stall_ns: who.stall_ns,
            is_selected: who.is_selected,
            has_exited: who.has_exited,
        };
        self.out
            .limit(earlier, MAX_NAMESAKES, "threads with one tid at a time");
        if let Some((exit, peak_bytes)) = who.exit {
            self.out.put(Record::Exit {
                fate: exit.fate.into(),
                unix_ns: exit.time.and_then(|it| it.as_nanosecond().try_into().ok()),
                age_ns: exit.age_ns,
                peak_bytes,
            });
        }
        self.out.put(Record::Thread(thread, earlier as u32));
    }
}

impl<W: Write> Writer<W> {
    pub fn new(to: W, start: Start) -> Result<Self> {
        let mut writer = Self {
            out: Output::new(to)?,
            start_ns: start.start_ns,
            last_ns: start.start_ns,
            stacks: BTreeSet::new(),
            keys: HashMap::default(),
            fresh: Vec::new(),
            nameless: Vec::new(),
            numbers: HashMap::default(),
            requests: HashMap::default(),
        };
        writer.out.put(Record::Start(start));
        Ok(writer)
    }

    /// Ends an interval, whose threads have been named. The file can then be replayed up to there, whatever comes next.
    pub fn cut(mut self, end_ns: u64, namer: &dyn Namer) -> Result<Self> {
        ensure!(
            end_ns <= self.start_ns + MAX_LENGTH_NS,
            "a capture holds up to {MAX_DAYS} days"
        );
        self.name_keys(namer);
        self.out.put(Record::Cut(end_ns));
        self.out = self.out.flushed()?;
        Ok(self)
    }

    pub fn finish(mut self, holds: &[Hold], health: &Health, namer: &dyn Namer) -> Result<()> {
        self.fresh.append(&mut self.nameless);
        self.name_keys(namer);
        let stacks = Vec::from_iter(std::mem::take(&mut self.stacks));
        namer.prepare(&stacks);
        for stack in stacks {
            self.out.stack(stack, namer.frames(stack));
        }
        for hold in holds {
            // One whose lock is in no event explains no wait.
            let known = [Kind::Futex, Kind::Object].map(|kind| self.keys.get(&(kind, hold.key)));
            if let Some(&key) = known.into_iter().flatten().next() {
                self.out.put(Record::Hold {
                    waiter: hold.waiter.0,
                    owner: hold.owner.0,
                    key,
                    is_certain: hold.is_certain,
                });
            }
        }
        for (figure, reason) in &health.unavailable {
            let record = Record::Unavailable(self.out.text(figure), self.out.text(reason));
            self.out.put(record);
        }
        let Lost {
            threads,
            new_threads,
            exits,
            transitions,
            recursion_misses,
            stacks,
            call_sites,
            requests,
        } = health.lost;
        if requests != 0 {
            self.out.put(Record::LostRequests(requests));
        }
        self.out.put(Record::End([
            threads,
            new_threads,
            exits,
            transitions,
            recursion_misses,
            stacks,
            call_sites,
        ]));
        self.out.flushed().map(drop)
    }

    fn event(&mut self, time_ns: u64, event: Event) -> Option<wire::Event> {
        // The analysis reads nothing of what other namespaces' threads wait on, so their files and sockets stay out.
        let is_seen = |tid| tid != IDLE && tid != OUTSIDE;
        let seen = |tid, wait: Wait| match is_seen(tid) {
            true => wait,
            false => Wait::bare(wait.state),
        };
        // The sample itself stays, since the last event's time is where the analysis settles.
        let seen_stack = |tid, stack| match is_seen(tid) {
            true => stack,
            false => StackId::default(),
        };
        Some(match event {
            Event::Switch {
                cpu,
                prev,
                wait,
                next,
                throttled_ns,
            } => wire::Event::Switch {
                cpu,
                prev,
                wait: self.wait(seen(prev, wait)),
                next,
                throttled_ns,
            },
            Event::Waking { tid, mut wakeup } => {
                if !is_seen(tid) {
                    wakeup = Wakeup::by(wakeup.waker);
                }
                let sent_ago_ns = time_ns.wrapping_sub(wakeup.sent_ns).cast_signed();
                wire::Event::Waking {
                    tid,
                    waker: wakeup.waker.into(),
                    socket: wakeup.socket.0,
                    key: self.key(Kind::Object, wakeup.key),
                    sent_ago_ns: (wakeup.sent_ns != 0).then_some(sent_ago_ns),
                }
            }
            Event::Birth { tid, creator, cpu } => wire::Event::Birth { tid, creator, cpu },
            Event::Migration { tid, cpu } => wire::Event::Migration { tid, cpu },
            Event::Found {
                tid,
                cpu,
                wait,
                since_ns,
            } => wire::Event::Found {
                tid,
                cpu,
                wait: self.wait(seen(tid, wait)),
                since_ns,
            },
            Event::OffCpu {
                tid,
                site,
                stack,
                shape,
            } => wire::Event::OffCpu {
                tid,
                site,
                stack: self.stack(seen_stack(tid, stack)),
                depth: shape.depth,
                caller: shape.caller.into(),
            },
            Event::OnCpu {
                tid,
                stack,
                is_stalled,
            } => wire::Event::OnCpu {
                tid,
                stack: self.stack(seen_stack(tid, stack)),
                is_stalled,
            },
            Event::Request {
                disk,
                id,
                stage,
                bytes,
                is_read,
                maker,
            } => {
                if let Some(Maker::Writeback(cgroup)) = maker {
                    self.key(Kind::Cgroup, cgroup);
                }
                let count = self.requests.len();
                self.out
                    .limit(count, MAX_ENTRIES, "ids of requests to disks");
                wire::Event::Request {
                    disk: self.disk(disk),
                    id: *self.requests.entry(id).or_insert(count as u32),
                    stage: stage.into(),
                    bytes,
                    is_read,
                    maker: maker.map(Into::into),
                }
            }
            // The file is named only if a thread waits on it.
            Event::Stored { key, disk } => wire::Event::Stored {
                key: self.number(key),
                disk: self.disk(disk),
            },
            Event::Stalled { tid, ns } => wire::Event::Stalled { tid, ns },
            Event::RequestsLost { until_ns } => wire::Event::RequestsLost { until_ns },
            Event::Lost { since_ns } => wire::Event::Lost { since_ns },
            Event::Socket(socket) => {
                let began_ago_ns = time_ns.wrapping_sub(socket.began_ns).cast_signed();
                // Its tag stays out, and `why` has no use for that.
                let stored = wire::Socket {
                    step: socket.step.into(),
                    tid: socket.tid,
                    connection: socket.connection,
                    is_accepted: socket.is_accepted,
                    address: self.key(Kind::Object, socket.address),
                    began_ago_ns: (socket.began_ns != 0).then_some(began_ago_ns),
                    takes_turns: socket.takes_turns,
                    is_unread: socket.is_unread,
                    is_listen_queue: socket.is_listen_queue,
                };
                match (socket.kind, socket.stall) {
                    (CallKind::Exchange, None) => wire::Event::Socket(stored),
                    (kind, stall) => {
                        wire::Event::RareSocket(stored, kind.into(), stall.map(Into::into))
                    }
                }
            }
            Event::Transit(transit) => wire::Event::Transit(transit.into()),
            Event::Task {
                connection,
                began_ns,
                sighting,
            } => wire::Event::Task {
                connection,
                began_ago_ns: time_ns.wrapping_sub(began_ns).cast_signed(),
                role: sighting.role.into(),
                state: sighting.state.into(),
                stack: self.stack(sighting.stack),
            },
            // Only `run --slow` has these.
            Event::Suspicion { .. } => return None,
        })
    }

    fn wait(&mut self, wait: Wait) -> wire::Wait {
        let is_futex = wait.call.is(SleepKind::Futex) && wait.object == Object::NONE;
        wire::Wait {
            state: wait.state.index() as u8,
            call: wait.call.0,
            object: wait.object.0,
            site: wait.site,
            key: self.key(if is_futex { Kind::Futex } else { Kind::Object }, wait.key),
        }
    }

    fn stack(&mut self, stack: StackId) -> u32 {
        self.stacks.insert(stack);
        stack.0
    }

    fn disk(&mut self, disk: DiskId) -> u32 {
        self.key(Kind::Disk, disk.into());
        disk
    }

    fn number(&mut self, key: u64) -> Key {
        if key == 0 {
            return Key::Plain(0);
        }
        let count = self.numbers.len();
        self.out
            .limit(count, MAX_ENTRIES, "files, pipes and sockets");
        Key::Numbered(*self.numbers.entry(key).or_insert(count as u32))
    }

    /// A key as it is stored. Its name is written at the next cut.
    fn key(&mut self, kind: Kind, key: u64) -> Key {
        if key == 0 {
            return Key::Plain(0);
        }
        if let Some(&stored) = self.keys.get(&(kind, key)) {
            return stored;
        }
        let stored = match kind {
            Kind::Object => self.number(key),
            _ => Key::Plain(key),
        };
        self.out
            .limit(self.keys.len(), MAX_ENTRIES, "files, sockets and locks");
        self.keys.insert((kind, key), stored);
        self.fresh.push((kind, key));
        stored
    }

    fn name_keys(&mut self, namer: &dyn Namer) {
        for (kind, key) in std::mem::take(&mut self.fresh) {
            let stored = self.keys[&(kind, key)];
            let record = match kind {
                Kind::Futex => continue,
                Kind::Cgroup => {
                    (namer.cgroup(key)).map(|it| Record::Cgroup(stored, self.out.cgroup(&it)))
                }
                _ => (namer.object(key)).map(|name| Record::Object(stored, self.out.text(&name))),
            };
            match record {
                Some(record) => self.out.put(record),
                None => self.nameless.push((kind, key)),
            }
        }
    }
}
