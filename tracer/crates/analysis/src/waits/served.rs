//! `why`: sums the selected servers' requests.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::classify::Classifier;
use super::critical_path::{Chains, Jobs, Members, Tree, naming};
use super::requests::{self, Ended};
use super::segment::Episode;
use super::slowest::{Counted, JUDGED, Kept, OwnPaths};
use super::timeline::Timelines;
use crate::model::Name;
use crate::model::event::Namer;
use crate::model::explanation::{Overdue, Served};
use crate::thresholds::waits::STUCK_NS;

#[derive(Default)]
pub struct RequestTotals {
    pub tree: Tree,
    /// It counts only those that began and ended within the watch.
    pub counted: Counted,
    pub ns: u64,
    /// Each family's time in requests.
    pub subjects: HashMap<u64, Members>,
    /// These two are by address.
    counts: HashMap<u64, u64>,
    untimed: HashMap<u64, u64>,
    abandoned: u64,
    room: usize,
}

impl RequestTotals {
    pub fn new(shown: usize) -> Self {
        Self {
            room: shown.max(JUDGED),
            ..Self::default()
        }
    }

    /// Takes the requests that have ended.
    pub fn settle(
        &mut self,
        timelines: &mut Timelines,
        classifier: &Classifier,
        (end_ns, is_final): (u64, bool),
    ) {
        let quiet_ns = if is_final {
            end_ns
        } else {
            end_ns.saturating_sub(STUCK_NS)
        };
        let Ended { episodes, untimed } = requests::take_ended(timelines, [quiet_ns; 2], end_ns);
        for (address, count) in untimed {
            *self.untimed.entry(address).or_default() += count;
        }
        self.add(timelines, &Chains::new(timelines, classifier), &episodes);
    }

    fn add(&mut self, timelines: &Timelines, chains: &Chains, episodes: &[Episode]) {
        for &episode in episodes {
            self.ns += episode.ns();
            if !episode.is_cut() {
                self.counted.lengths.add(episode.ns());
            }
            if let Some(request) = episode.request.and_then(|id| timelines.exchanges.get(id)) {
                *self.counts.entry(request.address).or_default() += 1;
                self.abandoned += u64::from(!episode.is_cut() && request.answer().is_none());
            }
            if let Some(thread) = timelines.get(episode.thread) {
                (self.subjects.entry(thread.family).or_default()).credit(&thread.who, episode.ns());
                let kept = || Kept::new(episode, thread, OwnPaths::default());
                self.counted.offer(episode, self.room, kept);
            }
        }
        chains.explain(jobs(episodes), &mut self.tree);
        self.counted.complete(chains);
    }

    /// Takes the requests that hang. Returns nothing if the selected threads' work is not to serve requests.
    pub fn finish(
        &mut self,
        timelines: &Timelines,
        classifier: &Classifier,
        end_ns: u64,
        namer: &dyn Namer,
    ) -> Option<Served> {
        let (chains, open) = (
            Chains::new(timelines, classifier),
            requests::open(timelines, end_ns),
        );
        let overdue = requests::overdue(timelines, &chains, &open, STUCK_NS);
        self.add(timelines, &chains, &overdue.hung);
        let servers = timelines.servers(|thread| thread.who.is_selected);
        let are_all_servers =
            || (timelines.selected()).all(|(_, it)| servers.contains(&it.who.pid));
        if self.counts.is_empty() && (servers.is_empty() || !are_all_servers()) {
            return None;
        }
        let explained = |episodes: &[Episode]| {
            let mut tree = Tree::default();
            chains.explain(jobs(episodes), &mut tree);
            Some(Overdue {
                count: episodes.len() as u64,
                oldest_ns: episodes.first()?.age_ns(),
                paths: naming::of(&tree, namer)
                    .into_iter()
                    .map(|it| it.0)
                    .collect(),
            })
        };
        if self.counts.is_empty() {
            for (&address, service) in &timelines.exchanges.services {
                let mut listeners = service.listeners.iter().filter_map(|&id| timelines.get(id));
                self.counts.extend(
                    listeners
                        .any(|it| it.who.is_selected)
                        .then_some((address, 0)),
                );
            }
        }
        Some(Served {
            addresses: named(&self.counts, namer)
                .into_iter()
                .map(|it| it.0)
                .collect(),
            open: open.len() as u64,
            abandoned: self.abandoned,
            late_sends: timelines.selected().map(|(_, it)| it.late_sends).sum(),
            hung: explained(&overdue.hung),
            in_doubt: explained(&overdue.in_doubt),
            untimed: named(&self.untimed, namer),
        })
    }
}

fn jobs(episodes: &[Episode]) -> Jobs {
    let mut jobs = Jobs::default();
    (episodes.iter()).for_each(|it| jobs.add_episode(it, (it.from_ns, it.to_ns)));
    jobs
}

/// The largest count first.
fn named(by_address: &HashMap<u64, u64>, namer: &dyn Namer) -> Vec<(Name, u64)> {
    let name = |address| namer.object(address).unwrap_or("[unknown]".into());
    let mut all = Vec::from_iter(
        by_address
            .iter()
            .map(|(&address, &count)| (name(address), count)),
    );
    all.sort_by_key(|(name, count)| (Reverse(*count), name.clone()));
    all
}
