//! The election: each thread chooses where it waits for work, and so votes against its other places.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{Judge, RARITY};
use crate::why::habit::{Habit, Place, Standing, Visits};
use crate::why::timeline::{Thread, ThreadId, Timelines};

/// In a run with no end, a thread that lives longer than this is taken to have more than one job.
const LONGEST_JOB_NS: u64 = 2_500_000_000;

impl Judge {
    pub(super) fn vote(&mut self, timelines: &Timelines, end_ns: u64) {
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
            let is_for_one_job = match timelines.slow_ns.is_some() {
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
                *idle.max_by_key(|(place, visits)| (visits.ns, **place))?.0,
            ))
        };
        self.homes = self.visits.iter().filter_map(home).collect();
        self.find_pools(timelines);
    }

    pub(super) fn find_pools(&mut self, timelines: &Timelines) {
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
            option.place,
        )
    };
    frequent().min_by_key(order).copied()
}
