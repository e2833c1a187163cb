//! Counts episodes by the role of their threads, so that those of helpers can be left out of the count.
//!
//! An acceptor has an episode for each request too, and a runtime has threads of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::episodes::Episode;
use super::habit::Place;
use super::timeline::Thread;
use crate::model::explanation::Lengths;

/// Roles past this many are taken as one.
const MAX_ROLES: usize = 256;
/// A length is kept to this many bits, which is within 1%.
const LENGTH_BITS: u32 = 8;
/// A helper's episode counts if it was held up for this long.
const NOTABLE_NS: u64 = 10_000_000;
/// The diagnosis rests on this many of the slowest episodes that were seen whole, and as many that were cut, however many are shown.
/// The two are kept apart, since each thread that is always busy has one that is cut and as long as the watch.
pub const JUDGED: usize = 5;

/// Equal for threads of one family and kind of name that wait for work at one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RoleKey(u64);

impl RoleKey {
    pub fn of(thread: &Thread, home: Option<Place>) -> Self {
        let stack = home.map(|home| (home.site == 0).then_some(home.stack));
        let key = (thread.family, pool_name(&thread.who.comm), stack);
        Self(foldhash::quality::FixedState::default().hash_one(key))
    }
}

#[derive(Default)]
struct Role {
    /// How many episodes had each length, rounded down.
    lengths: HashMap<u64, u64>,
    count: u64,
    ns: u64,
    /// How often it gave work to an idle selected thread, or made one.
    handovers: u64,
    /// Those that were seen whole, and those that were cut. The slowest is first.
    slowest: [Vec<Episode>; 2],
}

impl Role {
    fn helps(&self, other: &Self) -> bool {
        let hands_on = self.handovers * 2 >= self.count;
        other.count * 4 >= self.count
            && (other.ns / 5 > self.ns || (hands_on && other.ns > self.ns))
    }
}

#[derive(Default)]
pub struct Roles {
    roles: HashMap<RoleKey, Role>,
    /// How many of the slowest episodes of each sort are kept.
    kept: usize,
}

/// The episodes that count.
pub struct Counted {
    pub lengths: Lengths,
    pub ns: u64,
    pub slowest: Vec<Episode>,
}

impl Roles {
    pub fn new(shown: usize) -> Self {
        Self {
            kept: shown.max(JUDGED),
            ..Self::default()
        }
    }

    #[inline]
    fn role(&mut self, key: RoleKey) -> &mut Role {
        let has_room = self.roles.len() < MAX_ROLES || self.roles.contains_key(&key);
        (self
            .roles
            .entry(if has_room { key } else { RoleKey::default() }))
        .or_default()
    }

    #[inline]
    pub fn add(&mut self, key: RoleKey, episode: Episode) {
        let (ns, kept) = (episode.ns(), self.kept);
        let role = self.role(key);
        *role.lengths.entry(rounded(ns)).or_default() += 1;
        role.count += 1;
        role.ns += ns;
        let slowest = &mut role.slowest[usize::from(episode.is_cut)];
        if slowest.get(kept - 1).is_none_or(|least| least.ns() < ns) {
            let at = slowest.partition_point(|slower| slower.ns() >= ns);
            slowest.insert(at, episode);
            slowest.truncate(kept);
        }
    }

    pub fn add_handovers(&mut self, key: RoleKey, count: u64) {
        self.role(key).handovers += count;
    }

    pub fn slowest_mut(&mut self) -> impl Iterator<Item = &mut Episode> {
        (self.roles.values_mut()).flat_map(|role| role.slowest.iter_mut().flatten())
    }

    pub fn finish(self) -> Counted {
        let roles: Vec<_> = self.roles.into_values().collect();
        let are_helpers: Vec<_> = (roles.iter())
            .map(|role| roles.iter().any(|other| role.helps(other)))
            .collect();
        let (mut lengths, mut ns) = (BTreeMap::new(), 0);
        let (mut slowest, mut of_helpers) = (Vec::new(), Vec::new());
        for (role, is_helper) in roles.into_iter().zip(are_helpers) {
            if is_helper {
                of_helpers.extend(
                    role.slowest
                        .into_iter()
                        .flat_map(|it| it.into_iter().take(JUDGED)),
                );
                continue;
            }
            (role.lengths.into_iter())
                .for_each(|(ns, count)| *lengths.entry(ns).or_default() += count);
            slowest.extend(role.slowest.into_iter().flatten());
            ns += role.ns;
        }
        let least_ns = NOTABLE_NS.max(2 * percentile(&lengths, 50));
        for episode in of_helpers
            .into_iter()
            .filter(|episode| episode.asleep_ns >= least_ns)
        {
            *lengths.entry(rounded(episode.ns())).or_default() += 1;
            ns += episode.ns();
            slowest.push(episode);
        }
        slowest.sort_by_key(|episode| (Reverse(episode.ns()), episode.start_ns, episode.thread));
        let mut counts = [0; 2];
        slowest.retain(|episode| {
            counts[usize::from(episode.is_cut)] += 1;
            counts[usize::from(episode.is_cut)] <= self.kept
        });
        let max_ns = slowest.first().map_or(0, Episode::ns);
        let at = |percent| match percentile(&lengths, percent) {
            ns if ns == rounded(max_ns) => max_ns,
            ns => ns,
        };
        let lengths = Lengths {
            count: lengths.values().sum(),
            p50_ns: at(50),
            p99_ns: at(99),
            max_ns,
        };
        Counted {
            lengths,
            ns,
            slowest,
        }
    }
}

/// A thread's name without its number.
fn pool_name(comm: &str) -> &str {
    comm.trim_end_matches(|c: char| !c.is_alphabetic())
}

fn rounded(ns: u64) -> u64 {
    let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(LENGTH_BITS);
    ns >> dropped << dropped
}

/// By nearest rank.
fn percentile(lengths: &BTreeMap<u64, u64>, percent: u64) -> u64 {
    let (rank, mut seen) = ((lengths.values().sum::<u64>() * percent).div_ceil(100), 0);
    let found = lengths.iter().find(|&(_, count)| {
        seen += count;
        seen >= rank
    });
    found.map_or(0, |(&ns, _)| ns)
}
