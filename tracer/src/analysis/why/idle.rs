//! Tells the waits in which a selected thread has no work from those that hold its work up.
//!
//! A few waits speak for themselves. The rest are judged by *place*: a stack at which threads sleep. Each thread
//! chooses the place at which it most likely waits for work, and so votes against its other places.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use regex_lite::Regex;
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use super::habit::{Habit, Place, Standing, Visits, looks_like_a_lock};
use super::timeline::{Activity, Ending, Sleep, Thread, ThreadId, Timelines};
use super::transitions::CHORE_NS;
use crate::model::event::{Namer, Object};
use crate::model::{Name, StackId, no_stack};

/// A place is rare beside one that has this many times its sleeps.
const RARITY: u64 = 20;
/// In a run with no end, a thread that lives longer than this is taken to have more than one job.
const LONGEST_JOB_NS: u64 = 2_500_000_000;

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

    fn overrule(&self, frames: &[Name]) -> Option<bool> {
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
        let sleeps_there = |id| {
            self.visits
                .get(&id)
                .is_some_and(|places| places.contains_key(&place))
        };
        matches!(sleep.ending, Ending::Thread(waker) if sleeps_there(waker))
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
            let sleeps_there = |id| {
                self.visits
                    .get(&id)
                    .is_some_and(|places| places.contains_key(&place))
            };
            if let Ending::Thread(waker) = sleep.ending
                && (words.contains(&(waker, sleep.word())) || sleeps_there(waker))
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
        namer.prepare(&Vec::from_iter(wanted.map(|(place, _)| place.stack)));
        for (place, habit) in self.habits.iter_mut().filter(|(_, habit)| is_wanted(habit)) {
            let frames = namer.frames(place.stack);
            habit.is_named = true;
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
        for (&id, places) in &mut self.visits {
            let Some(thread) = timelines.get(id) else {
                continue;
            };
            let late = (places.keys())
                .filter(|place| place.stack == StackId::default())
                .filter_map(|&place| Some((place, thread.sites.get(place.site)?.shape)));
            for (old, shape) in late.collect::<Vec<_>>() {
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

    fn vote(&mut self, timelines: &Timelines, end_ns: u64) {
        let length_ns = end_ns - timelines.start_ns;
        let mut threads_by_pid: HashMap<_, usize> = HashMap::default();
        (timelines.selected())
            .for_each(|(_, thread)| *threads_by_pid.entry(thread.who.pid).or_default() += 1);
        let workers = timelines
            .selected()
            .filter(|(id, _)| self.is_given_work(*id));
        let servers: HashSet<_> = workers.map(|(_, thread)| thread.who.pid).collect();
        let mut votes: HashMap<Place, i64> = HashMap::default();
        let mut candidates = HashSet::default();
        for (&id, places) in &self.visits {
            let Some(thread) = timelines.get(id) else {
                continue;
            };
            let is_for_one_job = match timelines.is_sparse {
                true => {
                    let is_fed =
                        |place| matches!(self.habits[place].standing(), Some(Standing::Fed));
                    thread.is_for_a_client
                        && lived_less(thread, end_ns, LONGEST_JOB_NS)
                        && !places.keys().any(is_fed)
                }
                false => thread.is_dead() && lived_less(thread, end_ns, length_ns / 4),
            };
            let has_company = threads_by_pid.get(&thread.who.pid) > Some(&1);
            let options = places.iter().map(|(&place, visits)| {
                let habit = &self.habits[&place];
                // A main thread may wait just once, for as long as the others work.
                let is_habitual =
                    habit.is_habitual() || (has_company && visits.ns >= length_ns / 2);
                let standing = habit.standing().filter(|&standing| {
                    standing == Standing::Served || (is_habitual && !is_for_one_job)
                });
                Choice {
                    place,
                    standing,
                    habit,
                    visits,
                }
            });
            let options: Vec<_> = options.collect();
            let mut chosen = choose(options.clone(), thread.is_served);
            // In a server, a thread that is given no work does its chores by timers. If it holds others up, their chains tell.
            if servers.contains(&thread.who.pid) && !self.is_given_work(id) && !is_for_one_job {
                let timers = options.iter().filter(|option| {
                    option.habit.is_one_threads_timer()
                        && (thread.birth.is_none() || option.visits.count > 2)
                });
                chosen.extend(timers.map(|option| option.place));
            }
            for option in &options {
                let is_chosen = chosen.contains(&option.place);
                candidates.extend(is_chosen.then_some(option.place));
                // A thread with one place had no choice, so it knows nothing.
                let weight = i64::from(options.len() > 1 || is_for_one_job);
                *votes.entry(option.place).or_default() += if is_chosen { weight } else { -weight };
            }
        }
        for (place, habit) in &mut self.habits {
            if let Some(&votes) = votes.get(place) {
                habit.is_idle = candidates.contains(place) && votes >= 0;
            }
        }
        // Some pools hold a lock while they wait for work, so that all but one thread wait for the lock.
        let gives_work = |habit: &Habit| {
            habit.is_idle && matches!(habit.standing(), Some(Standing::Served | Standing::Fed))
        };
        let feeders: HashSet<_> = (self.habits.iter().filter(|(_, habit)| gives_work(habit)))
            .map(|(&place, _)| place)
            .collect();
        for habit in self.habits.values_mut() {
            habit.is_idle |= habit.ahead().is_some_and(|ahead| feeders.contains(&ahead));
        }
        let home = |(&id, places): (&ThreadId, &HashMap<Place, Visits>)| {
            let idle = places
                .iter()
                .filter(|(place, _)| self.habits[place].is_idle);
            Some((
                id,
                *idle
                    .max_by_key(|(place, visits)| (visits.ns, place.stack))?
                    .0,
            ))
        };
        self.homes = self.visits.iter().filter_map(home).collect();
        self.find_pools(timelines);
    }

    fn find_pools(&mut self, timelines: &Timelines) {
        let keys = |id: ThreadId, home: Place| {
            let thread = timelines.get(id);
            let of_process = thread.map(|thread| (home, Some(thread.who.pid)));
            let of_living = thread
                .filter(|thread| !thread.is_dead())
                .map(|_| (home, None));
            of_process.into_iter().chain(of_living)
        };
        let mut counts: HashMap<_, usize> = HashMap::default();
        for (&id, &home) in &self.homes {
            keys(id, home).for_each(|key| *counts.entry(key).or_default() += 1);
        }
        let pooled = self
            .homes
            .iter()
            .filter(|&(&id, &home)| keys(id, home).any(|key| counts[&key] > 1));
        self.pooled = pooled.map(|(&id, _)| id).collect();
    }
}

/// A thread that is made for one job never waits for another.
fn lived_less(thread: &Thread, now: u64, ns: u64) -> bool {
    let death = thread.spans.0.back().filter(|_| thread.is_dead());
    let end_ns = death.map_or(now, |span| span.start_ns);
    (thread.birth).is_some_and(|(_, born_ns)| end_ns.saturating_sub(born_ns) < ns)
}

#[derive(Clone, Copy)]
struct Choice<'a> {
    place: Place,
    standing: Option<Standing>,
    habit: &'a Habit,
    visits: &'a Visits,
}

/// The places at which one thread waits for work. `has_clients` tells what the events may not have shown.
fn choose(mut options: Vec<Choice>, has_clients: bool) -> Vec<Place> {
    let is_served = |option: &mut Choice| option.standing == Some(Standing::Served);
    let served: Vec<_> = options.extract_if(.., is_served).collect();
    let mut chosen: Vec<_> = served.iter().map(|option| option.place).collect();
    // A thread that was told once to start may then keep a loop of its own going.
    let least_visits = RARITY
        * served
            .iter()
            .map(|option| option.visits.count)
            .sum::<u64>()
            .max(1);
    options.retain(|option| {
        let is_own_loop = option.standing == Some(Standing::Fed) || option.habit.is_timer();
        let may_be_home = served.is_empty() && !(has_clients && option.habit.is_timer());
        may_be_home || (is_own_loop && option.visits.count > least_visits)
    });
    while let Some(best) = likeliest(&options) {
        chosen.push(best.place);
        // Of two timers in one loop, neither is more of a stall than the other.
        let is_twin = |option: &&Choice| {
            let is_alike = option.visits.depth == best.visits.depth
                && option.visits.count * 4 >= best.visits.count;
            is_alike
                && option.standing.is_some()
                && option.habit.is_timer()
                && best.habit.is_timer()
                && best.visits.depth > 0
        };
        chosen.extend(options.iter().filter(is_twin).map(|option| option.place));
        // When a JIT compiles the waiting code again, another place takes over from this one.
        options.retain(|option| {
            option.place.site != 0
                && best.place.site != 0
                && option.place != best.place
                && !option.visits.overlaps(best.visits)
                && (option.standing == best.standing
                    // That it did so just at the thread's last sleep is likely only if it had few.
                    || (option.standing == Some(Standing::Doubtful) && best.visits.count < RARITY))
        });
    }
    chosen
}

fn likeliest<'a>(options: &[Choice<'a>]) -> Option<Choice<'a>> {
    let of = |standing| {
        options
            .iter()
            .filter(move |option| option.standing == Some(standing))
    };
    let most_visits = |standing| of(standing).map(|option| option.visits.count).max();
    let standing = match (most_visits(Standing::Fed), most_visits(Standing::Paced)) {
        (Some(fed), Some(paced)) if fed * RARITY < paced => Standing::Paced,
        (Some(_), _) => Standing::Fed,
        (None, Some(_)) => Standing::Paced,
        (None, None) => Standing::Doubtful,
    };
    let (most_visits, most_ns) = (
        most_visits(standing)?,
        of(standing).map(|option| option.visits.ns).max()?,
    );
    let frequent = || of(standing).filter(|option| option.visits.count * 4 >= most_visits);
    let order = |option: &&Choice| {
        let is_negligible = option.visits.ns < most_ns / 100;
        let (depth, ns) = (option.visits.depth, Reverse(option.visits.ns));
        (
            is_negligible,
            depth,
            !option.habit.is_timer(),
            ns,
            option.place.stack,
        )
    };
    frequent().min_by_key(order).copied()
}
