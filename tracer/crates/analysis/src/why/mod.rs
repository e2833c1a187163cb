//! `why`: cuts the selected threads' time into episodes, and follows each wait in them to its cause.
//!
//! Events are played into *timelines*. When those are full, and at the end, they are *settled*: the [`Judge`] tells
//! idle waits from stalls, [`Episodes`] cuts at the idle ones, and `Chains` explains the rest. Then their oldest spans go.

mod chains;
mod disks;
mod episodes;
mod findings;
mod habit;
mod idle;
mod lanes;
mod lessons;
mod line;
mod overruns;
mod paths;
mod replay;
mod roles;
mod sites;
mod slow;
mod steps;
mod stuck;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod transitions;
mod tree;
mod walk;

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use self::episodes::Episodes;
use self::findings::Classed;
use self::idle::Judge;
pub use self::idle::Rules;
pub use self::slow::SlowWatch;
use self::stuck::{Owners, Waiter};
use self::tally::Members;
use self::timeline::Timelines;
use self::tree::length_class;
use crate::model::event::{Event, Hold, Listener, Namer, Who};
use crate::model::explanation::{Episode, Explanation, Idle, Lengths, Path, causes};
use crate::model::{Pid, StackId, Tid, frame};

/// How many spans the timelines may hold before they are settled. A switch makes about four.
const CAPACITY: usize = 1_000_000;

pub struct Investigation {
    timelines: Timelines,
    judge: Judge,
    episodes: Episodes,
    /// The memory stalls of selected threads that were short of memory.
    stalled: Members,
    /// How many of the slowest episodes are shown.
    shown: usize,
    capacity: usize,
    now_ns: u64,
}

impl Listener for Investigation {
    #[inline]
    fn add(&mut self, time_ns: u64, event: Event) {
        self.now_ns = self.now_ns.max(time_ns);
        self.timelines.add(time_ns, event);
    }

    fn name(&mut self, who: Who, earlier: usize) {
        if who.is_selected && who.stall_ns > 0 {
            self.stalled.credit(&who.clone().into(), who.stall_ns);
        }
        self.timelines.name(who, earlier);
    }
}

impl Investigation {
    /// It explains the time from `start_ns` on, and keeps the `slowest` episodes, of which there is at least one.
    pub fn new(start_ns: u64, rules: Rules, slowest: usize) -> Self {
        Self {
            timelines: Timelines {
                start_ns,
                ..Timelines::default()
            },
            judge: Judge::new(rules),
            episodes: Episodes::new(slowest),
            stalled: Members::default(),
            shown: slowest,
            capacity: CAPACITY,
            now_ns: start_ns,
        }
    }

    /// Has its timelines take no more than about this much memory.
    pub fn within(mut self, bytes: u64) -> Self {
        // A line that grows has up to twice the room that it needs.
        self.capacity = CAPACITY.min(bytes as usize / (2 * size_of::<line::Span>()));
        self
    }

    /// Whether it should be settled before it is given more.
    pub fn is_full(&self) -> bool {
        self.timelines.size() > self.capacity
    }

    /// Makes room. Every thread so far must have been named.
    pub fn settle(&mut self, namer: &dyn Namer) {
        self.take(self.now_ns, false, namer);
        self.timelines.trim(self.capacity / 4);
    }

    fn take(&mut self, end_ns: u64, is_final: bool, namer: &dyn Namer) {
        self.timelines.bring_up_to(end_ns);
        let fresh = self.episodes.fresh(&self.timelines, is_final);
        self.judge.learn(&self.timelines, &fresh, end_ns, namer);
        (self.episodes).settle(&self.timelines, &self.judge, &fresh, (end_ns, is_final));
    }

    /// The threads whose locks' owners [`Self::finish`] should be told.
    pub fn lock_waiters(&self) -> Vec<(Pid, Tid)> {
        stuck::lock_waiters(self.timelines.selected().map(|(_, thread)| thread))
    }

    pub fn finish(mut self, end_ns: u64, holds: &[Hold], namer: &dyn Namer) -> Explanation {
        let end_ns = end_ns.max(self.timelines.start_ns);
        (self.timelines.threads.iter_mut().flatten()).for_each(|thread| thread.close_sleep(end_ns));
        let owners = Owners::apply(&mut self.timelines, holds);
        self.take(end_ns, true, namer);
        let stuck = owners.stuck(&self.timelines, &self.judge, end_ns, namer);
        let deadlocks = owners.deadlocks(&self.timelines, &self.judge, end_ns);
        let named = |cycle: Vec<Waiter>| cycle.iter().map(|it| it.named(namer)).collect();

        let episodes = self.episodes;
        let (paths, counted) = (paths::of(&episodes.tree, namer), episodes.roles.finish());
        let slow = |episode: episodes::Episode| {
            let tree = episode.tree.as_deref()?;
            let own = paths::of(tree, namer);
            let own: Vec<_> = own.into_iter().map(|(path, _)| path).collect();
            Some(Episode {
                start_ns: episode.start_ns - self.timelines.start_ns,
                time: None,
                host: None,
                group: Members::of(&episode.who).group(episode.family),
                ns: episode.ns(),
                is_cut: episode.is_cut,
                is_ongoing: false,
                is_background: false,
                usual_ns: Some(usual_ns(causes(&own).first()?, &paths, counted.lengths)),
                paths: own,
                lanes: tree.lanes.as_ref()?.named(tree, episode.start_ns, namer),
            })
        };
        let mut subjects: Vec<_> = episodes.subjects.iter().collect();
        subjects.sort_by_key(|&(family, members)| (Reverse(members.ns), *family));
        let mut explanation = Explanation {
            start_ns: self.timelines.start_ns,
            length_ns: end_ns - self.timelines.start_ns,
            subjects: (subjects
                .iter()
                .map(|(family, members)| members.group(**family)))
            .collect(),
            parent: parent_of_others(&self.timelines),
            episode_ns: episodes.episode_ns,
            idle_ns: episodes.idle_ns,
            unknown_ns: episodes.unknown_ns,
            lengths: counted.lengths,
            background_ns: episodes.episode_ns - counted.ns,
            slowest: counted.slowest.into_iter().filter_map(slow).collect(),
            paths: paths.iter().map(|(path, _)| path.clone()).collect(),
            idle: idle_places(episodes.idle, namer),
            stuck,
            deadlocks: deadlocks.into_iter().map(named).collect(),
            ..Explanation::default()
        };
        explanation.findings = findings::of(&explanation, &paths, self.judge.rules.is_blind);
        let stall = findings::stall(&explanation, self.stalled, namer);
        explanation.findings.extend(stall);
        explanation.slowest.truncate(self.shown);
        explanation
    }
}

/// How long the quicker half of the episodes spent on a path's cause, on average.
fn usual_ns(path: &Path, all: &[Classed], lengths: Lengths) -> u64 {
    let quick = |(_, ns): &Classed| ns[..=length_class(lengths.p50_ns)].iter().sum::<u64>();
    let cause = path.cause().likeness();
    let alike = all
        .iter()
        .filter(|(other, _)| other.cause().likeness() == cause);
    let share =
        alike.map(quick).sum::<u64>() as f64 / all.iter().map(quick).sum::<u64>().max(1) as f64;
    (share * lengths.p50_ns as f64) as u64
}

fn parent_of_others(timelines: &Timelines) -> Option<Pid> {
    let selected: HashSet<_> = timelines
        .selected()
        .map(|(_, thread)| thread.who.pid)
        .collect();
    let others = timelines
        .all()
        .filter(|(_, thread)| !selected.contains(&thread.who.pid));
    others
        .map(|(_, thread)| thread.who.ppid)
        .find(|ppid| selected.contains(ppid))
}

fn idle_places(places: HashMap<(u64, StackId), Members>, namer: &dyn Namer) -> Vec<Idle> {
    let mut places: Vec<_> = places.into_iter().filter(|place| place.1.ns > 0).collect();
    // Of those in the same functions, the longest gives the lines.
    places.sort_by_key(|place| Reverse(place.1.ns));
    let mut merged = HashMap::default();
    for ((family, stack), members) in places {
        let frames = namer.frames(stack);
        let like = merged.entry((family, frame::names(&frames)));
        like.or_insert((frames, Members::default()))
            .1
            .join(&members);
    }
    let idle = merged
        .into_iter()
        .map(|((family, _), (frames, members))| Idle {
            ns: members.ns,
            group: members.group(family),
            frames,
        });
    let mut idle: Vec<_> = idle.collect();
    idle.sort_by(|a, b| (b.ns, &a.frames).cmp(&(a.ns, &b.frames)));
    idle
}
