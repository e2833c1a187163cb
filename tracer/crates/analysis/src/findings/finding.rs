//! A finding: one thing that went wrong, whichever detector saw it.

use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::anomaly::Anomaly;
use super::code::Hottest;
use super::competitor::Competitor;
use super::evidence::{Behind, Contention, Evidence};
use super::stretch::GroupId;
use crate::model::ProcessGroup;
use crate::model::explanation::Path;

const LISTED_CULPRITS: usize = 4;

/// What went wrong. It doesn't say how that was seen, which is the [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The victim waited for a CPU that others held.
    CpuContention,
    /// Its cgroup used up its CPU quota.
    QuotaThrottling,
    MemoryStall,
    IoStall,
    /// It waited for a lock.
    Blocking,
    /// It was often in state D, and not for I/O.
    Uninterruptible,
    /// One wait, which was not for work, went on and on.
    StuckThread,
    Deadlock,
    SlowEpisode,
    /// Requests waited for a worker to take them, or for a place in a pool.
    Queueing,
    /// TCP held data back, or had to send it again.
    Network,
    GarbageCollection,
    /// Requests hang.
    Unanswered,
    /// Requests took longer than they usually do.
    Latency,
    /// A crash, an OOM kill or a restart loop.
    Exit,
    Steal,
    ProcessStorm,
    Burst,
}

impl Kind {
    /// As JSON has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuContention => "cpu_contention",
            Self::QuotaThrottling => "quota_throttling",
            Self::MemoryStall => "memory_stall",
            Self::IoStall => "io_stall",
            Self::Blocking => "blocking",
            Self::Uninterruptible => "uninterruptible",
            Self::StuckThread => "stuck_thread",
            Self::Deadlock => "deadlock",
            Self::SlowEpisode => "slow_episode",
            Self::Queueing => "queueing",
            Self::Network => "network",
            Self::GarbageCollection => "garbage_collection",
            Self::Unanswered => "unanswered",
            Self::Latency => "latency",
            Self::Exit => "exit",
            Self::Steal => "steal",
            Self::ProcessStorm => "process_storm",
            Self::Burst => "burst",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// The victim. In a storm it is the parent, and in a burst the leader.
    pub subject: ProcessGroup,
    /// The time lost. In a storm or a burst, the time spent running or held up.
    pub ns: u64,
    pub evidence: Evidence,
    /// Missing if the recording has no wall clock, and in `why`, whose findings are of the whole watch.
    pub span: Option<(Timestamp, Timestamp)>,
    /// Whether it had not ended when the recording did.
    pub is_ongoing: bool,
    /// Only if the recording has stacks, and somebody ran too much.
    pub code: Option<Hottest>,
    /// Of a service's latency: the ledger's finding that explains it.
    pub cause: Option<Box<Finding>>,
    /// What it is ranked by. See [`super::harm::harm`].
    pub(super) harm: f64,
    /// Only if it was found in the ledger.
    pub(super) seen: Option<Seen>,
}

/// Where the ledger showed a finding, and who was in it.
#[derive(Clone, Debug)]
pub(super) struct Seen {
    /// The first and the last stretch that showed it, and the length of all that did.
    pub positions: RangeInclusive<usize>,
    pub length_ns: u64,
    /// When the victim started, since boot.
    pub start_us: u64,
    pub who: Attribution,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Attribution {
    pub victims: Vec<GroupId>,
    pub culprits: Vec<GroupId>,
    /// Whether baseline stretches show that the culprit's use grew.
    pub is_proven: bool,
    /// Whether the victim only wants throughput, so that nobody waits for its answers.
    pub is_batch: bool,
}

impl Finding {
    /// Whether it is of what a service's clients saw. A deadlock is taken to be.
    pub(super) fn is_felt(&self) -> bool {
        match &self.evidence {
            Evidence::Slow(slow) => slow.episodes[0].is_request,
            Evidence::Latency(_) | Evidence::Unanswered { .. } | Evidence::Deadlock { .. } => true,
            _ => false,
        }
    }

    /// One that has no time of its own, and has ended.
    pub(super) fn new(
        kind: Kind,
        subject: ProcessGroup,
        ns: u64,
        harm: f64,
        evidence: Evidence,
    ) -> Self {
        Self {
            kind,
            subject,
            ns,
            evidence,
            span: None,
            is_ongoing: false,
            code: None,
            cause: None,
            harm,
            seen: None,
        }
    }

    /// Gives it the time of an anomaly in the ledger.
    pub(super) fn during(self, anomaly: &Anomaly, who: Attribution) -> Self {
        let load = |id| anomaly.sum.loads.get(id);
        let has_exited = |id| load(id).is_some_and(|load| load.has_exited);
        let have_left = [&who.victims, &who.culprits]
            .iter()
            .any(|ids| !ids.is_empty() && ids.iter().all(has_exited));
        let starts_us = who.victims.iter().filter_map(load).map(|it| it.start_us);
        Self {
            span: anomaly.sum.span,
            is_ongoing: anomaly.is_last && !have_left,
            seen: Some(Seen {
                positions: anomaly.positions.clone(),
                length_ns: anomaly.sum.length_ns,
                start_us: starts_us.min().unwrap_or(0),
                who,
            }),
            ..self
        }
    }

    /// The length of the intervals that showed it. For a finding of chains, the time lost.
    pub fn length_ns(&self) -> u64 {
        self.seen.as_ref().map_or(self.ns, |seen| seen.length_ns)
    }

    /// Whether only one interval showed it, so that it may have been shorter.
    pub fn is_of_one_stretch(&self) -> bool {
        (self.seen.as_ref()).is_some_and(|seen| seen.positions.start() == seen.positions.end())
    }

    /// The steps from the victim to the cause, if it rests on a chain.
    pub fn chain(&self) -> Option<&Path> {
        match &self.evidence {
            Evidence::Share { path, .. }
            | Evidence::Stuck { path, .. }
            | Evidence::Unanswered { path, .. } => Some(path),
            Evidence::Slow(slow) => Some(&slow.path),
            Evidence::Deadlock { cycle, .. } => Some(cycle),
            _ => None,
        }
    }

    /// Of a hang: how many requests wait, and for how long the oldest has.
    pub fn hang(&self) -> Option<(u64, u64)> {
        match self.evidence {
            Evidence::Unanswered {
                count, oldest_ns, ..
            } => Some((count, oldest_ns)),
            Evidence::Latency(ref it) if self.kind == Kind::Unanswered => {
                Some((it.now.open, it.now.oldest_open_ns))
            }
            _ => None,
        }
    }

    /// Whom it blames, each with its time, and whether they are a guess.
    pub fn culprits(&self) -> (Vec<(ProcessGroup, u64)>, bool) {
        let guessed = |guesses: &[Competitor], ns: fn(&Competitor) -> u64| {
            let culprits = guesses.iter().map(|it| (it.group.clone(), ns(it)));
            (culprits.collect(), !guesses.is_empty())
        };
        match &self.evidence {
            Evidence::Contention(contention) => match &contention.behind {
                Behind::Guessed(guesses) => guessed(guesses, |it| it.times.run_ns),
                _ => (holders(contention), false),
            },
            Evidence::Latency(_) if let Some(cause) = &self.cause => cause.culprits(),
            Evidence::IoStall(stall) => guessed(&stall.culprits, |it| it.times.iowait_ns),
            Evidence::Slow(slow) => {
                let victims = slow.episodes.iter().map(|it| &it.group.processes);
                (ends_of(&slow.path, victims), false)
            }
            Evidence::Share { path, .. } | Evidence::Unanswered { path, .. } => {
                (ends_of(path, [&self.subject].into_iter()), false)
            }
            _ => (Vec::new(), false),
        }
    }
}

/// Those that the summary names, and then the other main ones. A newcomer is worth listing however small its share.
fn holders(contention: &Contention) -> Vec<(ProcessGroup, u64)> {
    let named: &[_] = match &contention.behind {
        Behind::Known(culprits) | Behind::Partly(culprits) => culprits,
        _ => &[],
    };
    let is_in = |all: &[Competitor], one: &Competitor| all.iter().any(|it| it.meets(one));
    let others = contention.holders.iter().flatten();
    let all = named.iter().chain(others.filter(|one| !is_in(named, one)));
    (all.enumerate())
        .filter(|&(at, one)| at < LISTED_CULPRITS || is_in(contention.behind.culprits(), one))
        .map(|(_, one)| (one.group.clone(), one.held_ns))
        .collect()
}

/// The processes at the end of a path unless they are the victims, and then those that they waited behind.
fn ends_of<'a>(
    path: &Path,
    victims: impl Iterator<Item = &'a ProcessGroup> + Clone,
) -> Vec<(ProcessGroup, u64)> {
    let cause = path.cause();
    let is_victim = |pid| victims.clone().any(|victim| victim.pids.contains(pid));
    let pids = &cause.group.processes.pids;
    let is_elsewhere = cause.group.host != path.steps[0].group.host;
    let last = (pids.is_empty() || is_elsewhere || !pids.iter().all(is_victim))
        .then_some((&cause.group, path.ns));
    let share = |ns: u64| (ns as f64 * path.ns as f64 / cause.ns.max(1) as f64) as u64;
    let holders = cause.culprits.iter().map(|(group, ns)| (group, share(*ns)));
    (last.into_iter().chain(holders).take(LISTED_CULPRITS))
        .map(|(group, ns)| (group.processes.brief(), ns))
        .collect()
}
