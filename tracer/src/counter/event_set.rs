//! A list of events, open on one thread or one CPU.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;

use super::event::{Encoding, Event, Reach};
use super::target::Role;
use super::{Counts, Error, EventList, Start, Target, Unavailable};
use crate::sys::perf;
use crate::sys::reading::Reading;

/// A lone event reads as its value and two times. A group reads as its size, two times, and the values.
const HEADER_WORDS: usize = 3;
/// A group can't be read while a child that inherits it is half made or half gone. That lasts
/// as long as the child is kept off its CPU, so the reader sleeps, for a second or more in all.
const MAX_READ_TRIES: u32 = 10_000;
const READ_PAUSE: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(crate) struct EventSet {
    groups: Vec<KernelGroup>,
    counts: Counts,
    buffer: Vec<u64>,
}

/// Descriptors that one PMU schedules together. The first leads.
#[derive(Debug)]
struct KernelGroup {
    members: Vec<Member>,
    reads_as_group: bool,
    /// It follows a thread only while that is on one kind of core.
    is_core_kind: bool,
}

#[derive(Debug)]
struct Member {
    /// The event's position in the list.
    event: usize,
    fd: OwnedFd,
}

impl EventSet {
    /// Opens what it can. An event that doesn't open has a [`failure`](Self::failure).
    pub(crate) fn open(
        list: &EventList,
        target: Target<'_>,
        start: Start,
    ) -> Result<EventSet, Error> {
        let mut event_set = EventSet {
            groups: Vec::new(),
            counts: Counts::empty(&list.events),
            buffer: vec![0; HEADER_WORDS + list.events.len()],
        };
        for group in &list.groups {
            let events: Vec<_> = group
                .clone()
                .map(|index| (index, &*list.events[index]))
                .collect();
            for plan in plan(&events) {
                event_set.open_group(list, &plan, target, start)?;
            }
        }
        if start == Start::Now {
            event_set.start()?;
        }
        Ok(event_set)
    }

    fn open_group(
        &mut self,
        list: &EventList,
        plan: &[(usize, &Encoding)],
        target: Target<'_>,
        start: Start,
    ) -> Result<(), Error> {
        let is_elsewhere = |(_, first): &(usize, &Encoding)| {
            target.check_reach(&first.reach) == Err(Unavailable::OtherCpus)
        };
        if plan.first().is_some_and(is_elsewhere) {
            return Ok(());
        }
        let mut group = KernelGroup {
            members: Vec::new(),
            reads_as_group: plan.len() > 1,
            is_core_kind: false,
        };
        for &(index, encoding) in plan {
            let role = match group.members.first() {
                Some(leader) => Role::Member {
                    leader: leader.fd.as_fd(),
                },
                None if group.reads_as_group => Role::Leader,
                None => Role::Alone,
            };
            let opened = match target.check_reach(&encoding.reach) {
                Ok(()) => target.open(&list.events[index], encoding, role, start)?,
                Err(reason) => Err(reason),
            };
            let has_opened_before = self.descriptors(index).next().is_some();
            let count = &mut self.counts.0[index];
            match opened {
                Ok(opened) => {
                    count.failure = None;
                    count.user_only |= opened.user_only;
                    group.is_core_kind |= matches!(
                        (target, &encoding.reach),
                        (Target::Thread { .. }, Reach::CoreKind(_))
                    );
                    group.members.push(Member {
                        event: index,
                        fd: opened.fd,
                    });
                }
                Err(reason) if !has_opened_before => count.failure = Some(reason),
                Err(_) => {}
            }
        }
        if !group.members.is_empty() {
            self.groups.push(group);
        }
        Ok(())
    }

    /// The descriptors of the list's `event`th event: one for each PMU that counts it here.
    pub(crate) fn descriptors(&self, event: usize) -> impl Iterator<Item = BorrowedFd<'_>> {
        let members = self.groups.iter().flat_map(|group| &group.members);
        members
            .filter(move |member| member.event == event)
            .map(|member| member.fd.as_fd())
    }

    /// Why the list's `event`th event didn't open.
    pub(crate) fn failure(&self, event: usize) -> Option<&Unavailable> {
        self.counts.0[event].failure.as_ref()
    }

    pub(crate) fn start(&self) -> Result<(), Error> {
        self.leaders()
            .try_for_each(perf::enable)
            .map_err(|error| Error::system("start", error))
    }

    pub(crate) fn stop(&self) -> Result<(), Error> {
        self.leaders()
            .try_for_each(perf::disable)
            .map_err(|error| Error::system("stop", error))
    }

    fn leaders(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.groups.iter().map(|group| group.members[0].fd.as_fd())
    }

    /// The kernel's own reset leaves the times alone, which would spoil the scaling.
    pub(super) fn reset(&mut self) -> Result<(), Error> {
        self.read()?;
        self.counts.reset();
        Ok(())
    }

    #[inline]
    pub(crate) fn read(&mut self) -> Result<&Counts, Error> {
        self.counts
            .0
            .iter_mut()
            .for_each(|count| count.total = Reading::default());
        for group in &self.groups {
            group
                .read(&mut self.buffer, &mut self.counts)
                .map_err(|errno| Error::system("read", errno))?;
        }
        Ok(&self.counts)
    }
}

impl KernelGroup {
    #[inline]
    fn read(&self, buffer: &mut [u64], counts: &mut Counts) -> Result<(), Errno> {
        // One read does it all, unless the kernel broke the group up when its CPU or thread went away.
        let mut unread = &self.members[..];
        while let Some(first) = unread.first() {
            let words = read_words(first.fd.as_fd(), buffer)?;
            // A pinned event that lost its counter reads as the end of a file.
            let Some((&[head, enabled_ns, running_ns], values)) = words.split_first_chunk() else {
                unread.iter().for_each(|member| {
                    counts.0[member.event].failure = Some(Unavailable::NeverScheduled)
                });
                break;
            };
            let is_group = self.reads_as_group && unread.len() == self.members.len();
            let values = if is_group { values } else { &[head] };
            for (member, &raw) in unread.iter().zip(values) {
                let reading = Reading {
                    raw,
                    enabled_ns,
                    running_ns,
                };
                let total = &mut counts.0[member.event].total;
                *total = if self.is_core_kind {
                    total.add_core_kind(reading)
                } else {
                    *total + reading
                };
            }
            unread = unread.get(values.len()..).unwrap_or_default();
        }
        Ok(())
    }
}

#[inline]
fn read_words<'a>(fd: BorrowedFd<'_>, buffer: &'a mut [u64]) -> Result<&'a [u64], Errno> {
    for _ in 0..MAX_READ_TRIES {
        match rustix::io::read(fd, bytemuck::cast_slice_mut::<u64, u8>(buffer)) {
            Err(Errno::CHILD) => std::thread::sleep(READ_PAUSE),
            result => return Ok(&buffer[..result? / size_of::<u64>()]),
        }
    }
    Err(Errno::CHILD)
}

/// Divides the events in one pair of braces into kernel groups, none of which may span two hardware
/// PMUs. On a hybrid processor each kind of core gets one, and software events join each of those.
pub(super) fn plan<'a>(events: &[(usize, &'a Event)]) -> Vec<Vec<(usize, &'a Encoding)>> {
    let encodings = events.iter().flat_map(|&(index, event)| {
        event
            .encodings
            .iter()
            .map(move |encoding| (index, encoding))
    });
    let mut plans: Vec<Vec<(usize, &Encoding)>> = Vec::new();
    let (anywhere, bound): (Vec<_>, Vec<_>) =
        encodings.partition(|(_, encoding)| encoding.reach == Reach::Anywhere);
    for (index, encoding) in bound {
        let shares_pmu = |other: &Encoding| {
            other.reach == encoding.reach
                && (matches!(other.reach, Reach::CoreKind(_)) || other.kind == encoding.kind)
        };
        match plans.iter_mut().find(|plan| shares_pmu(plan[0].1)) {
            Some(plan) => plan.push((index, encoding)),
            None => plans.push(vec![(index, encoding)]),
        }
    }
    let is_core_kind = |plan: &[(usize, &Encoding)]| matches!(plan[0].1.reach, Reach::CoreKind(_));
    if plans.iter().any(|plan| is_core_kind(plan)) {
        plans
            .iter_mut()
            .filter(|plan| is_core_kind(plan))
            .for_each(|plan| plan.extend(&anywhere));
    } else {
        plans.push(anywhere);
    }
    plans
}
