//! The statistical fallback: each thread chooses the stack at which it most likely waits for work, and so votes against its others.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::evidence::Evidence;
use super::stats::{Visits, WaitStack, WaitStats, WokenBy};
use crate::model::event::WaitHint;
use crate::thresholds::waits::{NEGLIGIBLE_RATIO, USUAL_ONE_IN};
use crate::waits::timeline::{ThreadId, Timelines};

/// What the election found of one thread.
#[derive(Default)]
pub struct Routine {
    /// The elected stack at which it sleeps longest.
    pub home: Option<WaitStack>,
    /// How often threads have come back there.
    pub rounds: u64,
    /// Whether it shares its home with another thread of its process, or with a living one.
    pub is_in_pool: bool,
    /// Whether a client or another thread gives it work.
    pub is_given_work: bool,
    /// If it is given none: the stacks at which it sleeps as a usual part of its loop.
    pub usual: Vec<WaitStack>,
}

/// Sets `is_elected` of every stack that a thread still sleeps at.
pub fn hold(
    evidence: &mut Evidence,
    timelines: &Timelines,
    end_ns: u64,
) -> HashMap<ThreadId, Routine> {
    for (stack, (votes, was_chosen)) in votes(evidence, timelines, end_ns) {
        if let Some(stats) = evidence.stats.get_mut(&stack) {
            stats.is_elected = was_chosen && votes >= 0;
        }
    }
    // Some pools hold a lock while they wait for work, so that all but one thread wait for the lock.
    let sources = evidence.stats.iter();
    let sources = sources.filter(|(_, stats)| stats.is_elected && stats.is_work_source());
    let sources: HashSet<_> = sources.map(|(&stack, _)| stack).collect();
    let all = evidence.stats.values_mut();
    for stats in all.filter(|it| it.hint != Some(WaitHint::InterpreterLock)) {
        stats.is_elected |= stats.ahead().is_some_and(|ahead| sources.contains(&ahead));
    }
    routines(evidence, timelines)
}

/// For each stack: the votes for it less those against, and whether any thread chose it.
fn votes(
    evidence: &Evidence,
    timelines: &Timelines,
    end_ns: u64,
) -> HashMap<WaitStack, (i64, bool)> {
    let watch_ns = end_ns - timelines.start_ns;
    let mut threads_by_pid: HashMap<_, usize> = HashMap::default();
    for (_, thread) in timelines.selected() {
        *threads_by_pid.entry(thread.who.pid).or_default() += 1;
    }
    let mut votes: HashMap<_, (i64, bool)> = HashMap::default();
    for (&id, stacks) in &evidence.visits {
        let Some(thread) = timelines.get(id) else {
            continue;
        };
        let has_company = threads_by_pid.get(&thread.who.pid) > Some(&1);
        let candidate = |(&stack, visits)| {
            let (stats, visits): (&WaitStats, &Visits) = (&evidence.stats[&stack], visits);
            // A main thread may wait just once, for as long as the others work.
            let is_habitual = stats.is_habitual() || (has_company && visits.ns >= watch_ns / 2);
            let woken_by = (stats.woken_by()).filter(|&by| by == WokenBy::Client || is_habitual);
            Some(Candidate {
                stack,
                woken_by: woken_by?,
                is_timer: stats.is_timer(),
                visits,
            })
        };
        let chosen = choose(stacks.iter().filter_map(candidate).collect());
        // A thread with one stack had no choice, so it knows nothing.
        let weight = i64::from(stacks.len() > 1);
        for stack in stacks.keys() {
            let (votes, was_chosen) = votes.entry(*stack).or_default();
            let is_chosen = chosen.contains(stack);
            *votes += if is_chosen { weight } else { -weight };
            *was_chosen |= is_chosen;
        }
    }
    votes
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    stack: WaitStack,
    woken_by: WokenBy,
    is_timer: bool,
    visits: &'a Visits,
}

/// The stacks at which one thread waits for work.
fn choose(mut candidates: Vec<Candidate>) -> Vec<WaitStack> {
    let served = candidates.extract_if(.., |it| it.woken_by == WokenBy::Client);
    let (mut chosen, counts): (Vec<_>, Vec<_>) =
        served.map(|it| (it.stack, it.visits.count)).unzip();
    // A thread that was told once to start may then keep a loop of its own going.
    let least_count = NEGLIGIBLE_RATIO * counts.iter().sum::<u64>().max(1);
    candidates.retain(|it| {
        let is_own_loop = it.woken_by == WokenBy::Producer || it.is_timer;
        chosen.is_empty() || (is_own_loop && it.visits.count > least_count)
    });
    while let Some(best) = likeliest(&candidates) {
        chosen.push(best.stack);
        // When a JIT compiles the waiting code again, another stack takes over from this one.
        candidates.retain(|it| {
            // That it did so just at the thread's last sleep is likely only if it had few.
            let may_be_last =
                it.woken_by == WokenBy::Unknown && best.visits.count < NEGLIGIBLE_RATIO;
            it.stack.site != 0
                && best.stack.site != 0
                && it.stack != best.stack
                && !it.visits.overlaps(best.visits)
                && (it.woken_by == best.woken_by || may_be_last)
        });
    }
    chosen
}

/// Of those with the surest sign that the thread comes back to often, the shallowest.
fn likeliest<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let of = |woken_by| candidates.iter().filter(move |it| it.woken_by == woken_by);
    let most_count = |woken_by| of(woken_by).map(|it| it.visits.count).max();
    let woken_by = match (most_count(WokenBy::Producer), most_count(WokenBy::Timer)) {
        (Some(given), Some(timed)) if given * NEGLIGIBLE_RATIO < timed => WokenBy::Timer,
        (Some(_), _) => WokenBy::Producer,
        (None, Some(_)) => WokenBy::Timer,
        (None, None) => WokenBy::Unknown,
    };
    let most_count = most_count(woken_by)?;
    let most_ns = of(woken_by).map(|it| it.visits.ns).max()?;
    let usual = of(woken_by).filter(|it| it.visits.count * USUAL_ONE_IN >= most_count);
    let order = |it: &&Candidate| {
        let is_negligible = it.visits.ns < most_ns / NEGLIGIBLE_RATIO;
        let (depth, ns) = (it.visits.depth, Reverse(it.visits.ns));
        (is_negligible, depth, !it.is_timer, ns, it.stack)
    };
    usual.min_by_key(order).copied()
}

fn routines(evidence: &Evidence, timelines: &Timelines) -> HashMap<ThreadId, Routine> {
    let routine = |(&id, stacks): (&ThreadId, &HashMap<WaitStack, Visits>)| {
        let stats = |stack| &evidence.stats[stack];
        let elected = stacks.iter().filter(|(stack, _)| stats(*stack).is_elected);
        let home = elected.max_by_key(|(stack, visits)| (visits.ns, **stack));
        let is_given_work = (stacks.keys().map(stats))
            .any(|stats| stats.has_given_work() || stats.woken_by() == Some(WokenBy::Client));
        let usual = stacks.iter().filter(|(stack, visits)| {
            !is_given_work
                && visits.count * USUAL_ONE_IN > home.map_or(0, |home| home.1.count)
                && stats(*stack).is_habitual()
        });
        // Each thread's sleeps at the watch's two ends are no rounds.
        let rounds = |stats: &WaitStats| stats.sleeps.saturating_sub(2 * stats.threads);
        let routine = Routine {
            home: home.map(|home| *home.0),
            rounds: home.map_or(0, |home| rounds(stats(home.0))),
            is_in_pool: false,
            is_given_work,
            usual: usual.map(|(&stack, _)| stack).collect(),
        };
        (id, routine)
    };
    let mut routines: HashMap<_, _> = evidence.visits.iter().map(routine).collect();
    let pools = |id: ThreadId, routine: &Routine| {
        let member = routine.home.zip(timelines.get(id));
        let of_process = member.map(|(home, thread)| (home, Some(thread.who.pid)));
        let living = member.filter(|(_, thread)| !thread.is_dead());
        (of_process.into_iter()).chain(living.map(|(home, _)| (home, None)))
    };
    let mut sizes: HashMap<_, usize> = HashMap::default();
    for (&id, routine) in &routines {
        pools(id, routine).for_each(|pool| *sizes.entry(pool).or_default() += 1);
    }
    for (&id, routine) in &mut routines {
        routine.is_in_pool = pools(id, routine).any(|pool| sizes[&pool] > 1);
    }
    routines
}
