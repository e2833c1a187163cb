//! Finds what went wrong in a recording.
//!
//! A [`Watcher`] boils intervals down to *stretches*. Each kind of finding, in a file of its own, looks
//! for its symptom in them. Stretches that show one symptom with one cause make a *anomaly*, which is
//! judged against the victim's *baseline* stretches. Findings with one cause make an [`Incident`].

mod anomaly;
pub mod blocking;
pub mod burst;
pub mod contention;
mod contention_case;
mod course;
mod culprits;
mod deadlock;
pub mod io_stall;
mod loads;
pub mod memory_stall;
mod pools;
mod rank;
mod runaways;
pub mod slow;
pub mod steal;
pub mod storm;
mod stretch;
pub mod stuck;
pub mod suspect;
pub mod throttling;
mod victims;
mod watcher;

use std::ops::RangeInclusive;

use jiff::Timestamp;

use self::anomaly::Anomaly;
pub use self::rank::{Incident, shortlist};
pub use self::stretch::Times;
use self::stretch::{Id, Stretch};
pub use self::victims::Victim;
pub use self::watcher::Watcher;
use super::ProcessRef;
use crate::model::Name;
use crate::model::explanation::Stuck;

const MS: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub enum Evidence {
    Contention(contention::Contention),
    Throttling(throttling::Throttling),
    MemoryStall(memory_stall::MemoryStall),
    IoStall(io_stall::IoStall),
    Steal(steal::Steal),
    Blocking(blocking::Blocking),
    Stuck(stuck::Stuck),
    Storm(storm::Storm),
    Burst(burst::Burst),
    Slow(Box<slow::SlowEpisodes>),
    Deadlock(Vec<Stuck>),
}

impl Evidence {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Contention(_) => "cpu_contention",
            Self::Throttling(_) => "quota_throttling",
            Self::MemoryStall(_) => "memory_stall",
            Self::IoStall(_) => "io_stall",
            Self::Steal(_) => "steal",
            Self::Blocking(_) => "blocking",
            Self::Stuck(_) => "stuck_thread",
            Self::Storm(_) => "process_storm",
            Self::Burst(_) => "burst",
            Self::Slow(_) => "slow_episode",
            Self::Deadlock(_) => "deadlock",
        }
    }

    /// The time lost. In a storm or a burst, the time spent running or held up.
    pub fn ns(&self) -> u64 {
        match self {
            Self::Contention(contention) => contention.times.wait_ns,
            Self::Throttling(throttling) => throttling.times.throttled_ns,
            Self::MemoryStall(stall) => stall.times.memory_ns,
            Self::IoStall(stall) => stall.times.held_ns(),
            Self::Steal(steal) => steal.steal_ns,
            Self::Blocking(blocking) => blocking.times.held_ns(),
            Self::Stuck(stuck) => stuck.ns,
            Self::Storm(storm) => storm.times.active_ns(),
            Self::Burst(burst) => burst.active_ns,
            Self::Slow(slow) => slow.ns(),
            Self::Deadlock(threads) => crate::model::explanation::deadlock_ns(threads),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub host: Name,
    /// The victim. In a storm it is the parent, and in a burst the leader.
    pub subject: ProcessRef,
    /// Missing if the recording has no wall clock.
    pub span: Option<(Timestamp, Timestamp)>,
    /// The length of the intervals that showed it.
    pub length_ns: u64,
    /// Whether it had not ended when the recording did.
    pub is_ongoing: bool,
    pub evidence: Evidence,
    /// The first and the last stretch that showed it.
    places: RangeInclusive<usize>,
    roles: Roles,
    /// When the victim started, since boot.
    start_us: u64,
}

/// What ranking needs to know of a finding.
#[derive(Clone, Debug, Default)]
struct Roles {
    victims: Vec<Id>,
    culprits: Vec<Id>,
    /// See [`harm`].
    harm: f64,
    /// Whether baseline stretches show that the culprit's use grew.
    is_proven: bool,
    /// Whether the victim only wants throughput, so that nobody waits for its answers.
    is_batch: bool,
}

impl Finding {
    /// Whether only one interval showed it, so that it may have been shorter.
    pub fn is_of_one_stretch(&self) -> bool {
        self.places.start() == self.places.end()
    }

    fn new(subject: ProcessRef, anomaly: &Anomaly, evidence: Evidence, roles: Roles) -> Self {
        let load = |id| anomaly.sum.loads.get(id);
        let have_left = |ids: &[Id]| {
            !ids.is_empty()
                && ids.iter().all(|id| {
                    anomaly
                        .sum
                        .loads
                        .get(id)
                        .is_some_and(|load| load.has_exited)
                })
        };
        let starts = roles
            .victims
            .iter()
            .filter_map(load)
            .map(|load| load.start_us);
        Self {
            host: Name::default(),
            subject,
            span: anomaly.sum.span,
            length_ns: anomaly.sum.length_ns,
            is_ongoing: anomaly.is_last
                && !have_left(&roles.victims)
                && !have_left(&roles.culprits),
            start_us: starts.min().unwrap_or(0),
            evidence,
            places: anomaly.places.clone(),
            roles,
        }
    }
}

/// The time lost, weighted by its share of the victim's working time. At most `most_ns` of it counts,
/// such as the anomaly's length, so that having many threads doesn't raise it.
fn harm(lost_ns: u64, run_ns: u64, most_ns: u64) -> f64 {
    lost_ns.min(most_ns) as f64 * share(lost_ns, run_ns)
}

/// The part of the time spent working or waiting to work that was lost.
pub fn share(lost_ns: u64, run_ns: u64) -> f64 {
    lost_ns as f64 / (lost_ns as f64 + run_ns as f64).max(1.0)
}

/// What one host's recording shows.
#[derive(Default)]
pub struct Diagnosis {
    pub incidents: Vec<Incident>,
    /// Who ran most, and for how long.
    pub busiest: Option<(ProcessRef, u64)>,
    /// The worst victim of each interval in the order of time, if the watcher kept them all.
    pub victims: Vec<Option<Victim>>,
}

impl Diagnosis {
    fn new(host: &Name, mut stretches: Vec<Stretch>, wants_victims: bool) -> Self {
        pools::merge(&mut stretches);
        let mut findings = [
            contention::find,
            throttling::find,
            memory_stall::find,
            io_stall::find,
            steal::find,
            blocking::find,
            stuck::find,
            storm::find,
            burst::find,
        ]
        .iter()
        .flat_map(|find| find(&stretches))
        .map(|finding| Finding {
            host: host.clone(),
            ..finding
        })
        .collect();
        rank::sift(&mut findings);
        let incidents = rank::incidents(findings);
        Self {
            busiest: busiest(&stretches),
            victims: match wants_victims {
                true => victims::of(&stretches, &incidents),
                false => Vec::new(),
            },
            incidents,
        }
    }
}

fn busiest(stretches: &[Stretch]) -> Option<(ProcessRef, u64)> {
    let mut whole = Stretch::default();
    stretches.iter().for_each(|stretch| whole.extend(stretch));
    let runners = (whole.selected()).map(|(_, load)| (load.group.clone(), load.times.run_ns));
    super::gather(runners).into_iter().next()
}
