//! Follows a slow call on one host into the slow request that it was on another.
//!
//! The two are matched by their id alone, which both ends work out from TCP's sequence numbers. So no clock is compared.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::explanation::{End, Episode, On, OnKind, Path, Step, abridge};
use crate::model::{CallId, CallKind, Passage};

/// A chain is followed through this many hosts.
const MAX_HOSTS: usize = 8;

/// The stored requests, by id.
pub struct Partners {
    requests: HashMap<CallId, Episode>,
    /// Their paths once they are joined in turn, by how many hosts were left to go.
    joined: HashMap<(CallId, usize), Vec<Path>>,
}

impl Partners {
    pub fn new<'a>(episodes: impl Iterator<Item = &'a Episode>) -> Self {
        let mut requests: HashMap<CallId, Episode> = HashMap::default();
        for (id, episode) in episodes.filter_map(|it| Some((it.id?, it))) {
            // A request that goes on is stored more than once.
            if requests.get(&id).is_none_or(|known| known.ns < episode.ns) {
                requests.insert(id, episode.clone());
            }
        }
        Self {
            requests,
            joined: HashMap::default(),
        }
    }

    /// Extends each path that ends at a peer. The paths still add up to the same time.
    pub fn join(&mut self, episode: &mut Episode) {
        episode.paths = self.extended(std::mem::take(&mut episode.paths), MAX_HOSTS - 1);
    }

    fn extended(&mut self, paths: Vec<Path>, hosts: usize) -> Vec<Path> {
        if !paths.iter().any(|path| path.cause().is_on(OnKind::Peer)) {
            return paths;
        }
        let mut all = Vec::new();
        for path in paths {
            match path.cause().is_on(OnKind::Peer) {
                true => self.extend(&path, hosts, &mut all),
                false => all.push(path),
            }
        }
        all.retain(|path| path.ns > 0);
        all.sort_by_key(|path| Reverse(path.ns));
        abridge(&mut all);
        all
    }

    fn extend(&mut self, path: &Path, hosts: usize, all: &mut Vec<Path>) {
        let (peer, mut left_ns) = (path.cause(), path.ns);
        for &(id, call_ns) in peer.on.iter().flat_map(|on| &on.calls) {
            let Some(theirs) = self.paths_of(id, hosts) else {
                continue;
            };
            let call_ns = call_ns.min(left_ns);
            let whole_ns = (theirs.iter()).fold(0, |sum, it| it.ns.saturating_add(sum));
            let (served_ns, mut unspent_ns) = (call_ns.min(whole_ns), call_ns);
            for their in theirs {
                let ns = u128::from(their.ns) * u128::from(served_ns) / u128::from(whole_ns.max(1));
                let ns = (ns as u64).min(unspent_ns);
                let mut joined = with_last(
                    path,
                    ns,
                    Step {
                        end: None,
                        ..peer.clone()
                    },
                );
                joined.steps.extend(their.steps);
                all.push(joined);
                unspent_ns -= ns;
            }
            let rest = match self.requests[&id].is_cut {
                true => Step {
                    end: Some(End::Forgotten),
                    ..peer.clone()
                },
                false => on_the_way(peer),
            };
            all.push(with_last(path, unspent_ns, rest));
            left_ns -= call_ns;
        }
        let is_lookup = peer.passage().and_then(|it| it.call) == Some(CallKind::Lookup);
        let end = peer.end.or((!is_lookup).then_some(End::NoPartner));
        all.push(with_last(
            path,
            left_ns,
            Step {
                end,
                ..peer.clone()
            },
        ));
    }

    fn paths_of(&mut self, id: CallId, hosts: usize) -> Option<Vec<Path>> {
        if let Some(paths) = self.joined.get(&(id, hosts)) {
            return Some(paths.clone());
        }
        let own = self.requests.get(&id).filter(|_| hosts > 0)?.paths.clone();
        let paths = self.extended(own, hosts - 1);
        self.joined.insert((id, hosts), paths.clone());
        Some(paths)
    }
}

fn with_last(path: &Path, ns: u64, last: Step) -> Path {
    let mut steps = path.steps[..path.steps.len() - 1].to_vec();
    steps.push(Arc::new(Step { ns, ..last }));
    Path { ns, steps }
}

/// What was put down to a peer, and was no part of its whole request, was the network's.
fn on_the_way(peer: &Step) -> Step {
    let on = peer.on.clone().map(|on| On {
        kind: OnKind::Network,
        passage: on.passage.map(|passage| Passage {
            is_estimated: false,
            ..passage
        }),
        calls: Vec::new(),
        ..on
    });
    Step { on, ..peer.clone() }
}
