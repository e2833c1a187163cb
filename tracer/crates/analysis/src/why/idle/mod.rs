//! Tells the waits in which a selected thread has no work from those that hold its work up.
//!
//! A few waits speak for themselves. The rest are judged by *place*: a stack at which threads sleep. Each thread
//! chooses the place at which it most likely waits for work, and so votes against its other places.

mod vote;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use regex_lite::Regex;
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use super::habit::{Habit, Place, Standing, Visits, looks_like_a_lock};
use super::timeline::{Activity, Ending, Sleep, Thread, ThreadId, Timelines};
use super::transitions::CHORE_NS;
use crate::model::event::{Namer, Object};
use crate::model::{Frame, StackId, no_stack};

/// A place is rare beside one that has this many times its sleeps.
const RARITY: u64 = 20;

/// What the user, and the source, say of waits.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Waits with a frame that matches. `stalled` wins.
    pub idle: Vec<Regex>,
    pub stalled: Vec<Regex>,
    /// The events have neither system calls nor sites.
    pub is_blind: bool,
}

impl Rules {
    fn need_names(&self) -> bool {
        !self.idle.is_empty() || !self.stalled.is_empty()
    }

    fn overrule(&self, frames: &[Frame]) -> Option<bool> {
        let none = no_stack("unknown");
        let frames = if frames.is_empty() { &none } else { frames };
        let any = |patterns: &[Regex]| {
            (patterns.iter()).any(|pattern| frames.iter().any(|frame| pattern.is_match(frame)))
        };
        (any(&self.stalled) || any(&self.idle)).then(|| !any(&self.stalled))
    }
}

#[derive(Default)]
pub struct Judge {
    pub rules: Rules,
    habits: HashMap<Place, Habit>,
    visits: HashMap<ThreadId, HashMap<Place, Visits>>,
    /// Each thread's main idle place.
    homes: HashMap<ThreadId, Place>,
    /// The threads that share theirs with another of their process, or with a living one.
    pooled: HashSet<ThreadId>,
}

impl Judge {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_idle(&self, timelines: &Timelines, thread: &Thread, sleep: &Sleep) -> bool {
        let habit = self.habits.get(&Place::of(thread, sleep));
        if let Some(verdict) = habit.and_then(|habit| habit.overruled) {
            return verdict;
        }
        if sleep.state != State::SLEEP || sleep.call.has(Call::SENDS) {
            return false;
        }
        if self.rules.is_blind {
            // Only a thread that was asked, or one of the same process, can be told to have held it up.
            let Ending::Thread(waker) = sleep.ending else {
                return true;
            };
            let is_own = |waker: &Thread| waker.who.pid == thread.who.pid;
            return !sleep.signs.was_mutual && !timelines.get(waker).is_some_and(is_own);
        }
        match (sleep.object, habit) {
            (object, _) if object.is_served() || sleep.signs.is_unasked => true,
            (Object::SERVER, _) | (_, None) => false,
            (Object::SOCKET, Some(habit)) if habit.only_hears_replies() => false,
            (_, Some(habit)) => habit.is_idle,
        }
    }

    /// The same for `run --slow`, where a thread that is given no work may also nap as often as it likes.
    pub fn is_rest(&self, timelines: &Timelines, id: ThreadId, sleep: &Sleep) -> bool {
        let Some(thread) = timelines.get(id) else {
            return false;
        };
        let is_nap = || {
            let habit = self.habits.get(&Place::of(thread, sleep));
            let is_timed =
                sleep.is_timed() || (sleep.is_open() && habit.is_some_and(Habit::is_timer));
            let is_rare = habit.is_some_and(|habit| habit.sleeps * RARITY <= self.rounds(id));
            sleep.state == State::SLEEP
                && is_timed
                && !is_rare
                && !sleep.object.is_socket()
                && !self.is_on_lock(thread, sleep)
                && !self.is_given_work(id)
                && !thread.is_served
                && !self.has_place(id, |habit| habit.standing() == Some(Standing::Served))
        };
        self.is_idle(timelines, thread, sleep) || is_nap()
    }

    fn has_place(&self, id: ThreadId, fits: impl Fn(&Habit) -> bool) -> bool {
        let mut places = self.visits.get(&id).into_iter().flat_map(HashMap::keys);
        places.any(|place| fits(&self.habits[place]))
    }

    fn sleeps_at(&self, id: ThreadId, place: Place) -> bool {
        self.visits
            .get(&id)
            .is_some_and(|places| places.contains_key(&place))
    }

    fn is_given_work(&self, id: ThreadId) -> bool {
        self.has_place(id, Habit::has_given_work)
    }

    /// How often threads have been seen to come back for work where this one does. The sleeps at a watch's two ends don't count.
    pub fn rounds(&self, id: ThreadId) -> u64 {
        self.home(id)
            .and_then(|home| self.habits.get(&home))
            .map_or(0, |habit| habit.sleeps.saturating_sub(2 * habit.threads))
    }

    /// Whether most of a thread's time asleep has been on timers.
    pub fn mostly_naps(&self, id: ThreadId) -> bool {
        let places = self.visits.get(&id).into_iter().flatten();
        let signed = |(place, visits): (&Place, &Visits)| match self.habits[place].is_timer() {
            true => i128::from(visits.ns),
            false => -i128::from(visits.ns),
        };
        places.map(signed).sum::<i128>() > 0
    }

    pub fn is_in_pool(&self, id: ThreadId) -> bool {
        self.pooled.contains(&id)
    }

    /// Whether a sleep waits for a lock that threads take by turns.
    #[inline]
    pub fn is_on_lock(&self, thread: &Thread, sleep: &Sleep) -> bool {
        let habit = || self.habits.get(&Place::of(thread, sleep));
        sleep.call.has(Call::LOCKS)
            || (sleep.call.is(SleepKind::Futex) && habit().is_some_and(Habit::is_lock))
    }

    /// Whether an idle sleep may have been ended with no work to give: by a thread that waits at its place too.
    pub fn may_be_in_vain(&self, thread: &Thread, sleep: &Sleep) -> bool {
        let place = Place::of(thread, sleep);

        matches!(sleep.ending, Ending::Thread(waker) if self.sleeps_at(waker, place))
    }

    pub fn home(&self, id: ThreadId) -> Option<Place> {
        self.homes.get(&id).copied()
    }

    /// Takes in more sleeps, and judges every place again. `fresh` gives each selected thread's spans that are new.
    pub fn learn(
        &mut self,
        timelines: &Timelines,
        fresh: &[(ThreadId, std::ops::Range<usize>)],
        end_ns: u64,
        namer: &dyn Namer,
    ) {
        self.add_late_stacks(timelines);
        let sleeps = || {
            let threads = fresh
                .iter()
                .filter_map(|(id, range)| Some((*id, timelines.get(*id)?, range)));
            threads.flat_map(|(id, thread, range)| {
                range
                    .clone()
                    .filter_map(move |index| match &thread.spans.0[index].what {
                        Activity::Asleep(sleep) => Some((id, thread, index, sleep)),
                        _ => None,
                    })
            })
        };
        let mut words = HashSet::default();
        for (id, thread, index, sleep) in sleeps().filter(|sleep| !sleep.3.signs.is_unasked) {
            let place = Place::of(thread, sleep);
            let (from_ns, to_ns) = (thread.spans.0[index].start_ns, thread.spans.end_ns(index));
            let is_at_edge =
                from_ns <= timelines.start_ns || to_ns >= end_ns || sleep.ending == Ending::Kill;
            let span = (from_ns.max(timelines.start_ns), to_ns.min(end_ns));
            let visits = self.visits.entry(id).or_default().entry(place).or_default();
            let shape = thread
                .sites
                .get(sleep.site)
                .map(|site| site.shape)
                .unwrap_or_default();
            let habit = self.habits.entry(place).or_default();
            habit.add(sleep, shape.caller, visits.count > 0, is_at_edge);
            visits.add(span, shape);
            if sleep.call.is(SleepKind::Futex) {
                words.insert((id, sleep.word()));
            }
        }
        for (_, thread, index, sleep) in sleeps().filter(|sleep| sleep.3.call.is(SleepKind::Futex))
        {
            let place = Place::of(thread, sleep);

            if let Ending::Thread(waker) = sleep.ending
                && (words.contains(&(waker, sleep.word())) || self.sleeps_at(waker, place))
                && let Some((habit, waker)) = self.habits.get_mut(&place).zip(timelines.get(waker))
            {
                habit.by_peers += 1;
                let (left_ns, woke_ns) =
                    (thread.spans.0[index].start_ns, thread.spans.end_ns(index));
                if let Some((last, ended_ns)) = waker.sleep_before(woke_ns)
                    && ended_ns > left_ns.max(woke_ns.saturating_sub(CHORE_NS))
                {
                    *habit.behind.entry(Place::of(waker, last)).or_default() += 1;
                }
            }
        }
        // Naming takes long, so only a new place is named, and only if that can tell something.
        let is_wanted =
            |habit: &Habit| !habit.is_named && (self.rules.need_names() || habit.is_on_futex());
        let wanted = self.habits.iter().filter(|(_, habit)| is_wanted(habit));
        let are_ready = namer.prepare(&Vec::from_iter(wanted.map(|(place, _)| place.stack)));
        for (place, habit) in self.habits.iter_mut().filter(|(_, habit)| is_wanted(habit)) {
            let frames = namer.frames(place.stack);
            habit.is_named = are_ready;
            habit.overruled = self.rules.overrule(&frames);
            habit.is_named_a_lock = looks_like_a_lock(&frames);
        }
        timelines.drop_forgotten(&mut self.visits);
        let visited: HashSet<_> = self.visits.values().flat_map(HashMap::keys).collect();
        (self.habits).retain(|place, _| place.site == 0 || visited.contains(place));
        self.vote(timelines, end_ns);
    }

    /// Moves visits to a site whose stack was not known then. Otherwise a thread would vote against its own idle place.
    fn add_late_stacks(&mut self, timelines: &Timelines) {
        // A new place learns from the first that is moved to it, so a hash map's order would show in the answer.
        for (&id, places) in BTreeMap::from_iter(&mut self.visits) {
            let Some(thread) = timelines.get(id) else {
                continue;
            };
            let late = (places.keys())
                .filter(|place| place.stack == StackId::default())
                .filter_map(|&place| Some((place, thread.sites.get(place.site)?.shape)));
            for (old, shape) in late.collect::<BTreeMap<_, _>>() {
                let new = Place::at(thread, old.site, old.stack);
                let (earlier, lore) = (places.remove(&old).unwrap_or_default(), &self.habits[&old]);
                let lore = lore.moved(shape.caller);
                let habit = self.habits.entry(new).or_insert(lore);
                habit.threads += u64::from(!places.contains_key(&new));
                let visits = places.entry(new).or_default();
                visits.absorb(&earlier);
                visits.depth = shape.depth;
            }
        }
    }
}
