//! Cuts the selected threads' timelines into episodes and idle waits, and has the episodes explained.

use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use tracer_common::call::SleepKind;

use super::chains::{Chains, Job, Jobs};
use super::habit::Place;
use super::idle::Judge;
use super::roles::{RoleKey, Roles};
use super::tally::Members;
use super::timeline::{Activity, Ending, Sleep, Thread, ThreadId, Timelines};
use super::transitions::{CHORE_NS, MOMENT_NS};
use super::tree::{Tree, length_class};
use crate::model::StackId;
use crate::model::event::{Object, Who};

/// Missed events end an episode if they hide more than this. The thread may have been idle meanwhile.
const LONGEST_UNKNOWN_NS: u64 = 25_000_000;
/// A later event can change a thread's last spans.
const UNSETTLED_SPANS: usize = 6;
/// How many families, and how many of their idle places, are told apart.
const MAX_SUMS: usize = 4096;

pub struct Episode {
    pub thread: ThreadId,
    pub who: Rc<Who>,
    pub family: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The part of it that was spent on a CPU, and asleep.
    pub run_ns: u64,
    pub asleep_ns: u64,
    pub is_cut: bool,
    /// Its own paths, up to `explained_ns`.
    pub tree: Option<Box<Tree>>,
    explained_ns: u64,
    has_woken: bool,
    /// Whether it slept on anything but futexes.
    has_waited: bool,
    /// The idle wait before it.
    opener: Option<Sleep>,
}

impl Episode {
    pub fn ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Whether it only began or ended a connection or a thread, and the request is another episode.
    fn is_chore(&self, closer: Option<&Sleep>) -> bool {
        let is_followed_by_request = closer.is_some_and(|sleep| sleep.object == Object::CLIENT);
        match &self.opener {
            Some(sleep) if sleep.object == Object::QUIET_CLIENT => true,
            Some(sleep) if sleep.object == Object::LISTENER || sleep.signs.is_relay => {
                is_followed_by_request && !self.has_woken
            }
            Some(_) => false,
            None => closer.is_some() && !self.is_cut,
        }
    }

    /// Whether it was woken with others, or by a thread of its own pool, and found nothing to do.
    fn is_in_vain(&self, judge: &Judge, thread: &Thread) -> bool {
        let is_empty = |sleep: Sleep| match sleep.signs.is_in_herd {
            true => self.run_ns <= MOMENT_NS,
            false => self.run_ns <= MOMENT_NS / 4 && judge.may_be_in_vain(thread, &sleep),
        };
        !self.has_waited && self.opener.is_some_and(is_empty)
    }

    fn job(&self) -> (Job, ((u64, u64), u64)) {
        let job = Job::of_episode(self.thread, length_class(self.ns()));
        (job, ((self.explained_ns, self.end_ns), 1))
    }

    /// Brings its own tree up to its end.
    pub fn explain(&mut self, chains: &Chains) {
        if self.explained_ns < self.end_ns {
            let (job, part) = self.job();
            chains.explain(
                Jobs::from_iter([(job, vec![part])]),
                self.tree.get_or_insert_with(|| Tree::with_lanes().into()),
            );
            self.explained_ns = self.end_ns;
        }
    }
}

/// How far one thread's timeline has been taken.
#[derive(Default)]
struct Progress {
    settled_ns: u64,
    open: Option<Episode>,
    /// The idle wait that it was last in, unless something else has come since.
    last_idle: Option<Sleep>,
}

#[derive(Default)]
pub struct Episodes {
    pub tree: Tree,
    pub roles: Roles,
    /// By family and stack.
    pub idle: HashMap<(u64, StackId), Members>,
    /// Each family's time in episodes.
    pub subjects: HashMap<u64, Members>,
    pub episode_ns: u64,
    pub idle_ns: u64,
    pub unknown_ns: u64,
    progress: HashMap<ThreadId, Progress>,
}

/// One thread's turn.
struct Pass<'a> {
    id: ThreadId,
    thread: &'a Thread,
    judge: &'a Judge,
    role: RoleKey,
    jobs: &'a mut Jobs,
    progress: Progress,
}

impl Episodes {
    pub fn new(slowest: usize) -> Self {
        Self {
            roles: Roles::new(slowest),
            ..Self::default()
        }
    }

    /// The spans of each selected thread that have not been taken, and that can be.
    pub fn fresh(&self, timelines: &Timelines, is_final: bool) -> Vec<(ThreadId, Range<usize>)> {
        let of = |(id, thread): (ThreadId, &Thread)| {
            let settled_ns = self
                .progress
                .get(&id)
                .map_or(timelines.start_ns, |it| it.settled_ns);
            let (spans, is_whole) = (&thread.spans, is_final || thread.is_dead());
            let end = spans
                .0
                .len()
                .saturating_sub(if is_whole { 0 } else { UNSETTLED_SPANS });
            (id, spans.after(settled_ns, 0).saturating_sub(1)..end)
        };
        timelines.selected().map(of).collect()
    }

    /// Takes the fresh spans up to `end_ns`. If that is final, it ends every episode.
    pub fn settle(
        &mut self,
        timelines: &Timelines,
        judge: &Judge,
        fresh: &[(ThreadId, Range<usize>)],
        (end_ns, is_final): (u64, bool),
    ) {
        let (chains, mut jobs) = (Chains::new(timelines, judge), Jobs::default());
        let mut handovers: HashMap<ThreadId, u64> = HashMap::default();
        for (id, range) in fresh {
            let Some(thread) = timelines.get(*id) else {
                continue;
            };
            let is_new = !self.progress.contains_key(id);
            if let Some((Some(creator), _)) = thread.birth.filter(|_| is_new) {
                *handovers.entry(creator).or_default() += 1;
            }
            let mut pass = Pass {
                id: *id,
                thread,
                judge,
                role: RoleKey::of(thread, judge.home(*id)),
                jobs: &mut jobs,
                progress: self.progress.remove(id).unwrap_or_default(),
            };
            credit(&mut self.subjects, thread.family, &thread.who, 0);
            for index in range.clone() {
                let span = &thread.spans.0[index];
                let from_ns = span
                    .start_ns
                    .max(timelines.start_ns)
                    .max(pass.progress.settled_ns);
                let to_ns = thread.spans.end_ns(index).min(end_ns).max(from_ns);
                match span.what {
                    Activity::Asleep(sleep) if judge.is_idle(timelines, thread, &sleep) => {
                        self.close(&mut pass, Some(&sleep), false);
                        self.add_idle(thread, &sleep, to_ns - from_ns);
                        pass.progress.last_idle = Some(sleep);
                        if let Ending::Thread(waker) = sleep.ending {
                            *handovers.entry(waker).or_default() += 1;
                        }
                    }
                    Activity::Dead => {
                        self.close(&mut pass, None, false);
                        pass.progress.settled_ns = u64::MAX;
                        break;
                    }
                    Activity::Unknown
                        if to_ns - from_ns > LONGEST_UNKNOWN_NS || pass.progress.open.is_none() =>
                    {
                        self.close(&mut pass, None, true);
                        self.unknown_ns += to_ns - from_ns;
                    }
                    activity => {
                        pass.extend(&activity, from_ns, to_ns, from_ns == timelines.start_ns)
                    }
                }
                pass.progress.settled_ns = to_ns;
            }
            if is_final {
                self.close(&mut pass, None, true);
            } else if let Some(open) = &mut pass.progress.open {
                // Its past may be forgotten before it ends.
                self.episode_ns += book(open, pass.jobs);
                open.explain(&chains);
            }
            self.progress.insert(*id, pass.progress);
        }
        chains.explain(jobs, &mut self.tree);
        for (id, count) in handovers {
            if let Some(thread) = timelines.get(id).filter(|thread| thread.who.is_selected) {
                self.roles
                    .add_handovers(RoleKey::of(thread, judge.home(id)), count);
            }
        }
        self.roles
            .slowest_mut()
            .for_each(|episode| episode.explain(&chains));
        timelines.drop_forgotten(&mut self.progress);
    }

    #[inline]
    fn add_idle(&mut self, thread: &Thread, sleep: &Sleep, ns: u64) {
        let key = (thread.family, Place::of(thread, sleep).stack);
        credit(&mut self.idle, key, &thread.who, ns);
        self.idle_ns += ns;
    }

    #[inline]
    fn close(&mut self, pass: &mut Pass, closer: Option<&Sleep>, is_cut: bool) {
        let Some(mut episode) = pass.progress.open.take().filter(|episode| episode.ns() > 0) else {
            return;
        };
        episode.is_cut |= is_cut;
        // Whatever it was for, one that was held up must be explained.
        let is_brief = episode.ns() <= CHORE_NS && episode.tree.is_none();
        let is_in_vain = || closer.is_some() && episode.is_in_vain(pass.judge, pass.thread);
        let is_no_work = is_brief && (episode.is_chore(closer) || is_in_vain());
        if let Some(beside) = closer.or(episode.opener.as_ref()).filter(|_| is_no_work) {
            return self.add_idle(pass.thread, beside, episode.ns());
        }
        self.episode_ns += book(&episode, pass.jobs);
        credit(
            &mut self.subjects,
            episode.family,
            &episode.who,
            episode.ns(),
        );
        self.roles.add(pass.role, episode);
    }
}

/// When there are too many keys, the later ones share one.
#[inline]
fn credit<K: Default + Eq + Hash>(sums: &mut HashMap<K, Members>, key: K, who: &Rc<Who>, ns: u64) {
    let has_room = sums.len() < MAX_SUMS || sums.contains_key(&key);
    (sums
        .entry(if has_room { key } else { K::default() })
        .or_default())
    .credit(who, ns);
}

/// Asks for the part of an episode that is not in the whole tree yet, and returns its length.
#[inline]
fn book(episode: &Episode, jobs: &mut Jobs) -> u64 {
    let (job, part) = episode.job();
    jobs.entry(job).or_default().push(part);
    episode.end_ns - episode.explained_ns
}

impl Pass<'_> {
    #[inline]
    fn extend(&mut self, activity: &Activity, from_ns: u64, to_ns: u64, is_at_start: bool) {
        let opener = self.progress.last_idle.take();
        let episode = self.progress.open.get_or_insert_with(|| Episode {
            thread: self.id,
            who: self.thread.who.clone(),
            family: self.thread.family,
            start_ns: from_ns,
            end_ns: from_ns,
            run_ns: 0,
            asleep_ns: 0,
            is_cut: is_at_start,
            tree: None,
            explained_ns: from_ns,
            has_woken: false,
            has_waited: false,
            opener,
        });
        episode.end_ns = to_ns;
        match *activity {
            Activity::Run { has_woken } => {
                episode.run_ns += to_ns - from_ns;
                episode.has_woken |= has_woken;
            }
            Activity::Asleep(sleep) => {
                episode.asleep_ns += to_ns - from_ns;
                episode.has_waited |=
                    !sleep.call.is(SleepKind::Futex) || sleep.ending == Ending::Timer;
            }
            _ => {}
        }
    }
}
