//! Plays events into the timelines.

use tracer_common::State;
use tracer_common::call::SleepKind;

use super::timeline::{Activity, Ending, Line, Sleep, Span, Thread, ThreadId, Timelines};
use crate::model::StackId;
use crate::model::event::{Event, IDLE, OUTSIDE, Object, Wait, Waker, Wakeup, Who};

/// Eight times the most that a kernel can be built for.
const MAX_CPUS: u32 = 1 << 16;
/// A thread that runs for no longer than this has done no real work.
pub const MOMENT_NS: u64 = 250_000;
/// Accepting a connection, closing one or passing work on takes no longer than this.
pub const CHORE_NS: u64 = 1_000_000;
/// One call wakes its threads within this of one another.
const HERD_NS: u64 = 50_000;
/// A wakeup comes no longer than this before the switch that it answers.
const EARLY_NS: u64 = 1_000_000;
/// Data on a socket that had sent nothing for this long before the watch is no reply.
const STALE_NS: u64 = 10_000_000_000;

const RUN: Activity = Activity::Run { has_woken: false };

impl Timelines {
    pub fn name(&mut self, who: Who, earlier: usize) {
        let last = self.by_tid.get(&who.tid.0).copied();
        let mut namesakes = std::iter::successors(last, |&id| self.get(id)?.namesake);
        let id = namesakes.nth(earlier);
        if let Some(thread) = id.and_then(|id| self.get_mut(id)) {
            thread.rename(who);
        }
    }

    #[inline]
    pub fn add(&mut self, now: u64, event: Event) {
        match event {
            Event::Switch {
                cpu,
                prev,
                wait,
                next,
                throttled_ns,
            } if cpu < MAX_CPUS => self.switch(now, cpu, (prev, wait), (next, throttled_ns)),
            Event::Switch { .. } => {}
            Event::Waking { tid, wakeup } => self.waking(now, tid, wakeup),
            Event::Birth { tid, creator, cpu } => self.birth(now, tid, creator, cpu),
            Event::Migration { tid, cpu } => {
                if let Some(thread) = self.living(tid).and_then(|id| self.get_mut(id)) {
                    thread.migrate(now, cpu);
                }
            }
            Event::Found {
                tid,
                cpu,
                wait,
                since_ns,
            } => self.found(tid, cpu, wait, since_ns),
            Event::OffCpu {
                tid,
                site,
                stack,
                shape,
            } => {
                if let Some(thread) = self.known(tid) {
                    thread.sites.add(site, stack, shape);
                    thread.sampled_off_cpu(site, stack);
                }
            }
            Event::OnCpu { tid, stack } => {
                if let Some(thread) = self.known(tid) {
                    thread.seen_running(now);
                    thread.ticks.push(now, stack);
                }
            }
            Event::Lost { since_ns } => self.lose(since_ns),
        }
    }

    fn known(&mut self, tid: u32) -> Option<&mut Thread> {
        let id = *self.by_tid.get(&tid)?;
        self.get_mut(id).filter(|thread| !thread.is_dead())
    }

    /// The thread that an event names. If its tid was a dead thread's, it is a new one.
    #[inline]
    fn living(&mut self, tid: u32) -> Option<ThreadId> {
        if tid == IDLE || tid == OUTSIDE {
            return None;
        }
        let id = self.by_tid.get(&tid).copied();
        let is_living = |&id: &ThreadId| self.get(id).is_some_and(|thread| !thread.is_dead());
        id.filter(is_living).or_else(|| Some(self.open(tid)))
    }

    fn open(&mut self, tid: u32) -> ThreadId {
        let id = self.threads.len() as ThreadId;
        let mut thread = Thread {
            namesake: self.by_tid.insert(tid, id),
            ..Thread::default()
        };
        // One that takes a tid with no birth has called exec, and what it did before is under its old tid.
        let before = thread.namesake.and_then(|id| self.get(id)?.spans.0.back());
        // One that is first seen after a gap may have been born in it.
        if let Some(since_ns) = before.map(|death| death.start_ns).max(self.lost_ns) {
            thread.spans.push(since_ns, Activity::Unknown);
        }
        self.threads.push(Some(Box::new(thread)));
        id
    }

    fn cpu(&mut self, cpu: u32) -> &mut Line<Option<ThreadId>> {
        if self.cpus.len() <= cpu as usize {
            self.cpus.resize_with(cpu as usize + 1, Line::default);
        }
        &mut self.cpus[cpu as usize]
    }

    #[inline]
    fn switch(&mut self, now: u64, cpu: u32, (prev, wait): (u32, Wait), next: (u32, u64)) {
        let (start_ns, prev_id) = (self.start_ns, self.living(prev));
        match self.cpu(cpu).last() {
            Some(holder) if holder == prev_id => {}
            Some(holder) => self.displace(cpu, holder),
            None => self.cpu(cpu).push(start_ns, prev_id),
        }
        if let Some(id) = prev_id
            && let Some(thread) = self.get_mut(id)
        {
            thread.begin_as(start_ns, RUN);
            thread.leave(now, cpu, wait);
            if wait.state == State::DEAD {
                self.dead.push_back(id);
            }
        }
        let next_id = self.living(next.0);
        self.cpu(cpu).push(now, next_id);
        let Some(id) = next_id else { return };
        let early = self.get_mut(id).and_then(|thread| {
            let (time_ns, wakeup) = thread.recent.early_wakeup.take()?;
            let left_ns = thread.spans.0.back()?.start_ns;
            (thread.open_sleep().is_some() && left_ns <= time_ns + EARLY_NS)
                .then_some((left_ns, wakeup))
        });
        if let Some((left_ns, wakeup)) = early {
            self.end_sleep(left_ns, id, wakeup);
        }
        if let Some(thread) = self.get_mut(id) {
            thread.begin_as(start_ns, queued(cpu));
            thread.arrive(now, cpu, next.1);
        }
    }

    /// A switch was missed, so the holder of `cpu` left it at some time since it came.
    #[cold]
    fn displace(&mut self, cpu: u32, holder: Option<ThreadId>) {
        if let Some(last) = self.cpu(cpu).0.back_mut() {
            last.what = None;
        }
        if let Some(thread) = holder.and_then(|id| self.get_mut(id))
            && thread.recent.cpu == cpu
            && matches!(thread.spans.last(), Some(Activity::Run { .. }))
        {
            thread.doubt();
        }
    }

    #[inline]
    fn waking(&mut self, now: u64, tid: u32, wakeup: Wakeup) {
        let (start_ns, id) = (self.start_ns, self.living(tid));
        if let Waker::Thread(waker) = wakeup.waker
            && let Some(waker) = self.living(waker).and_then(|id| self.get_mut(id))
        {
            waker.begin_as(start_ns, RUN);
            waker.wakes(now, id);
        }
        let Some((id, thread)) = id.and_then(|id| Some((id, self.get_mut(id)?))) else {
            return;
        };
        thread.begin_as(
            start_ns,
            Activity::Asleep(Sleep::new(Wait::bare(State::SLEEP))),
        );
        match thread.spans.last() {
            Some(Activity::Asleep(_)) => self.end_sleep(now, id, wakeup),
            Some(Activity::Unknown) => thread.spans.push(now, queued(thread.recent.cpu)),
            _ => thread.recent.early_wakeup = Some((now, wakeup)),
        }
    }

    #[inline]
    fn end_sleep(&mut self, now: u64, id: ThreadId, wakeup: Wakeup) {
        let ending = match wakeup.waker {
            Waker::Thread(tid) => {
                (self.by_tid.get(&tid).copied()).map_or(Ending::Outside, Ending::Thread)
            }
            Waker::KernelThread => Ending::KernelThread,
            Waker::Timer => Ending::Timer,
            Waker::Interrupt => Ending::Interrupt,
        };
        let wakers_served_ns = match ending {
            Ending::Thread(waker) => self.get(waker).map_or(0, |waker| waker.recent.served_ns),
            _ => 0,
        };
        let stale_ns = self.start_ns.saturating_sub(STALE_NS);
        let (last_key, last_ns) = self.last_wakeup;
        let Some(thread) = self.get_mut(id) else {
            return;
        };
        let Some(sleep) = thread.open_sleep() else {
            return;
        };
        if wakeup.socket != Object::NONE && sleep.state == State::SLEEP {
            (sleep.object, sleep.key) = (wakeup.socket, wakeup.key);
        }
        let is_shared = sleep.call.is(SleepKind::Futex) || sleep.object == Object::LISTENER;
        let key = if is_shared { sleep.key } else { 0 };
        sleep.signs.is_in_herd = key != 0 && key == last_key && now <= last_ns + HERD_NS;
        thread.close_sleep(now);
        thread.wake(now, ending, wakeup, wakers_served_ns, stale_ns);
        if is_shared {
            self.last_wakeup = (key, now);
        }
    }

    fn birth(&mut self, now: u64, tid: u32, creator: u32, cpu: u32) {
        if tid == IDLE || tid == OUTSIDE {
            return;
        }
        let creator = self.living(creator);
        // The kernel moves a new thread to its first CPU before it tells of the birth.
        let is_unborn = self.known(tid).map(|thread| thread.spans.0.is_empty());
        if is_unborn == Some(false)
            && let Some(&id) = self.by_tid.get(&tid)
            && let Some(earlier) = self.get_mut(id)
            && !matches!(earlier.spans.last(), Some(Activity::Unknown) if earlier.spans.0.len() == 1)
        {
            earlier.doubt();
            earlier.spans.push(now, Activity::Dead);
            self.dead.push_back(id);
        }
        if let Some(thread) = self.living(tid).and_then(|id| self.get_mut(id)) {
            thread.spans.0.clear();
            thread.spans.push(now, queued(cpu));
            (thread.birth, thread.recent.cpu) = (Some((creator, now)), cpu);
            thread.recent.throttled_ns = Some(0);
        }
    }

    fn found(&mut self, tid: u32, cpu: u32, wait: Wait, since_ns: u64) {
        let Some(id) = self.living(tid) else { return };
        let Some(thread) = self.get_mut(id) else {
            return;
        };
        if !matches!(thread.spans.last(), None | Some(Activity::Unknown)) {
            return;
        }
        thread.recent.cpu = cpu;
        if wait.state.is_asleep() && thread.resume_sleep(since_ns) {
            return;
        }
        let activity = match wait.state {
            State::RUN => RUN,
            State::RUNQUEUE => queued(cpu),
            state if state.is_asleep() => Activity::Asleep(Sleep::new(wait)),
            _ => Activity::Unknown,
        };
        thread.spans.push(since_ns, activity);
        if wait.state == State::RUN && cpu < MAX_CPUS && self.cpu(cpu).0.is_empty() {
            self.cpu(cpu).push(since_ns, Some(id));
        }
    }

    /// Any thread may have been woken, and gone back to sleep, on the CPU whose events are missing.
    #[cold]
    fn lose(&mut self, since_ns: u64) {
        self.lost_ns = Some(since_ns);
        for thread in self.threads.iter_mut().flatten() {
            let spans = &mut thread.spans;
            let Some(last) = spans.0.back().copied() else {
                continue;
            };
            let is_dead = matches!(last.what, Activity::Dead);
            if matches!(last.what, Activity::Dead | Activity::Unknown) && last.start_ns <= since_ns
            {
                continue;
            }
            let from_ns = since_ns.max(spans.start_ns());
            spans.0.truncate(spans.after(since_ns, 0));
            if let Some(sleep) = thread.open_sleep() {
                sleep.ending = Ending::Missed;
            }
            if !matches!(thread.spans.last(), Some(Activity::Unknown)) {
                thread.spans.push(from_ns, Activity::Unknown);
            }
            thread.spans.0.extend(is_dead.then_some(last));
            thread.recent.early_wakeup = None;
        }
        for cpu in self.cpus.iter_mut().filter(|cpu| !cpu.0.is_empty()) {
            cpu.0.truncate(cpu.after(since_ns, 0));
            if cpu.last() != Some(None) {
                cpu.push(since_ns, None);
            }
        }
    }
}

fn queued(cpu: u32) -> Activity {
    Activity::Queued {
        cpu,
        stack: StackId::default(),
    }
}

impl Thread {
    /// A thread's first event tells what it has done since the start.
    #[inline]
    fn begin_as(&mut self, start_ns: u64, activity: Activity) {
        if self.spans.0.is_empty() {
            self.spans.push(start_ns, activity);
        }
    }

    /// The event that ended its last span was missed.
    #[cold]
    fn doubt(&mut self) {
        match self.spans.0.back_mut().map(|span| &mut span.what) {
            Some(Activity::Asleep(sleep)) => sleep.ending = Ending::Missed,
            Some(activity) => *activity = Activity::Unknown,
            None => {}
        }
    }

    /// Reopens a sleep that a gap cut short, if the thread has been asleep since before that.
    fn resume_sleep(&mut self, since_ns: u64) -> bool {
        let mut spans = self.spans.0.iter_mut().rev();
        let (Some(gap), Some(Activity::Asleep(sleep))) =
            (spans.next(), spans.next().map(|span| &mut span.what))
        else {
            return false;
        };
        let has_slept_on = since_ns <= gap.start_ns && sleep.ending == Ending::Missed;
        if has_slept_on {
            sleep.ending = Ending::Open;
            self.spans.0.pop_back();
        }
        has_slept_on
    }

    #[inline]
    fn seen_running(&mut self, now: u64) {
        if !matches!(self.spans.last(), Some(Activity::Run { .. })) {
            self.doubt();
            self.spans.push(now, RUN);
        }
    }

    #[inline]
    fn wakes(&mut self, now: u64, sleeper: Option<ThreadId>) {
        self.seen_running(now);
        if let Some(span) = self.spans.0.back_mut() {
            span.what = Activity::Run { has_woken: true };
        }
        self.recent.woken = [sleeper, self.recent.woken[0]];
    }

    #[inline]
    fn leave(&mut self, now: u64, cpu: u32, wait: Wait) {
        self.seen_running(now);
        self.recent.cpu = cpu;
        let activity = match wait.state {
            State::DEAD => Activity::Dead,
            state if state.is_asleep() => Activity::Asleep(Sleep::new(wait)),
            _ => queued(cpu),
        };
        self.spans.push(now, activity);
    }

    #[inline]
    fn arrive(&mut self, now: u64, cpu: u32, throttled_ns: u64) {
        let before_ns = self.recent.throttled_ns.replace(throttled_ns);
        // Of a thread that has not been seen to run, this is the first word of its CPU.
        if let Some(Activity::Queued { cpu: awaited, .. }) =
            self.spans.0.back_mut().map(|span| &mut span.what)
        {
            *awaited = cpu;
        }
        match (self.spans.last(), before_ns) {
            (Some(Activity::Queued { .. }), Some(before_ns)) if throttled_ns > before_ns => {
                self.throttle(now, throttled_ns - before_ns);
            }
            (Some(Activity::Queued { .. }), _) => {}
            _ => self.doubt(),
        }
        self.recent.cpu = cpu;
        self.spans.push(now, RUN);
    }

    /// Only the length of a wait's throttled part is known. It is put first, since a throttle most often begins a wait.
    #[cold]
    fn throttle(&mut self, now: u64, ns: u64) {
        let spans = &mut self.spans.0;
        let is_queued = |span: &&Span| matches!(span.what, Activity::Queued { .. });
        let first = spans.len() - spans.iter().rev().take_while(is_queued).count();
        let start_ns = spans[first].start_ns;
        let until_ns = now.max(start_ns).min(start_ns.saturating_add(ns));
        (spans.range_mut(first..)).for_each(|span| span.start_ns = span.start_ns.max(until_ns));
        let what = Activity::Throttled;
        spans.insert(first, Span { start_ns, what });
    }

    fn migrate(&mut self, now: u64, to: u32) {
        self.recent.cpu = to;
        let Some(Span {
            start_ns,
            what: Activity::Queued { cpu, stack },
        }) = self.spans.0.back_mut()
        else {
            return;
        };
        // A wakeup chooses the CPU just after it begins.
        if now < *start_ns + MOMENT_NS / 10 {
            *cpu = to;
        } else {
            let stack = *stack;
            self.spans.push(now, Activity::Queued { cpu: to, stack });
        }
    }

    /// A late sample may find the thread woken, but not yet run.
    fn sampled_off_cpu(&mut self, site: u32, sampled: StackId) {
        for span in self.spans.0.iter_mut().rev() {
            match &mut span.what {
                Activity::Queued { stack, .. } => *stack = sampled,
                Activity::Asleep(sleep) if sleep.site == site => return sleep.stack = sampled,
                _ => return,
            }
        }
    }

    /// Gives the open sleep its stack, and joins it to the one before if only a timeout lay between them.
    ///
    /// Many waits have a timeout, at which the thread looks round and waits again. Its real end comes later.
    #[inline]
    pub(super) fn close_sleep(&mut self, now: u64) {
        let spans = &mut self.spans.0;
        let Some(Span {
            start_ns,
            what: Activity::Asleep(sleep),
        }) = spans.back_mut()
        else {
            return;
        };
        let ns = now.saturating_sub(*start_ns);
        sleep.stack = self.sites.settle(sleep.site, sleep.stack, sleep.object, ns);
        let (left_ns, mut sleep) = (*start_ns, *sleep);
        let before = |count: usize| spans.get(spans.len().checked_sub(count + 1)?).copied();
        let Some(Span {
            start_ns: ran_ns,
            what: Activity::Run { has_woken: false },
        }) = before(1)
        else {
            return;
        };
        let is_queued = |&count: &usize| {
            before(count).is_some_and(|span| matches!(span.what, Activity::Queued { .. }))
        };
        let distance = 2 + (2..4).take_while(is_queued).count();
        if let Some((first, woke)) = before(distance).zip(before(distance - 1))
            && let Activity::Asleep(earlier) = first.what
            && earlier.ending == Ending::Timer
            && (earlier.site, earlier.stack, earlier.state)
                == (sleep.site, sleep.stack, sleep.state)
            && left_ns - ran_ns <= MOMENT_NS
            && ran_ns - woke.start_ns <= MOMENT_NS.max((woke.start_ns - first.start_ns) / 10)
        {
            spans.truncate(spans.len() - distance - 1);
            sleep.signs.timeouts = earlier.signs.timeouts.saturating_add(1);
            self.spans.push(first.start_ns, Activity::Asleep(sleep));
        }
    }

    #[inline]
    fn wake(
        &mut self,
        now: u64,
        ending: Ending,
        wakeup: Wakeup,
        wakers_served_ns: u64,
        stale_ns: u64,
    ) {
        let recent = &mut self.recent;
        let Some(Span {
            start_ns: left_ns,
            what: Activity::Asleep(sleep),
        }) = self.spans.0.back_mut()
        else {
            return;
        };
        sleep.ending = ending;
        sleep.signs.was_mutual =
            matches!(ending, Ending::Thread(id) if recent.woken.contains(&Some(id)));
        sleep.signs.is_relay = wakers_served_ns > *left_ns;
        if sleep.object.is_served() {
            recent.served_ns = now;
        } else if !sleep.call.is(SleepKind::Futex) {
            recent.served_ns = 0;
        }
        (recent.woken, recent.early_wakeup) = ([None; 2], None);

        let (whole, sent_ns) = (*sleep, wakeup.sent_ns);
        if wakeup.socket == Object::SERVER && sent_ns != 0 {
            if sent_ns < stale_ns || recent.answered_ns.contains(&sent_ns) {
                sleep.object = Object::SOCKET;
            } else {
                recent.answered_ns.rotate_right(1);
                recent.answered_ns[0] = sent_ns;
                if (*left_ns + 1..now).contains(&sent_ns) {
                    sleep.signs.is_unasked = true;
                    self.spans.push(sent_ns, Activity::Asleep(whole));
                }
            }
        }
        let (cpu, stack) = (self.recent.cpu, whole.stack);
        self.spans.push(now, Activity::Queued { cpu, stack });
    }
}
