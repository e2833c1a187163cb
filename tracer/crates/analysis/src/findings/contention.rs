//! Contention: a process group waits for a CPU that others hold.

use super::anomaly::{Anomaly, anomalies};
use super::contention_case::Case;
use super::course::Course;
use super::stretch::{Stretch, Times};
use super::suspect::{self, Suspect};
use super::{Evidence, Finding, MS, Roles, harm};

/// An anomaly that lost less than this is what a healthy machine shows now and then.
pub(super) const LEAST_LOSS_NS: u64 = 300 * MS;
/// The same where no baseline shows that the culprit is new.
const LEAST_UNPROVEN_LOSS_NS: u64 = 500 * MS;

#[derive(Clone, Debug)]
pub struct Contention {
    pub times: Times,
    /// What the victim's times are in as much baseline time, if the recording has any.
    pub usual: Option<Usual>,
    pub behind: Behind,
    /// All who held the CPU, the longest first. Missing without blame.
    pub holders: Option<Vec<Suspect>>,
    /// Whether another CPU was idle meanwhile.
    pub had_idle_cpu: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Usual {
    pub run_ns: u64,
    pub wait_ns: u64,
}

#[derive(Clone, Debug)]
pub enum Behind {
    /// Blame gives them a third of the wait or more.
    Known(Vec<Suspect>),
    /// Blame gives them a fifth or more. The rest is mostly what the victim always waits.
    Partly(Vec<Suspect>),
    /// There is no blame for most of the wait, and they ran meanwhile.
    Guessed(Vec<Suspect>),
    /// Nobody stands out in the blame. These, if any, had begun to use more CPU.
    Several(Vec<Suspect>),
    Itself,
    Unknown,
}

impl Behind {
    pub fn culprits(&self) -> &[Suspect] {
        match self {
            Self::Known(culprits)
            | Self::Partly(culprits)
            | Self::Guessed(culprits)
            | Self::Several(culprits) => culprits,
            Self::Itself | Self::Unknown => &[],
        }
    }
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for course in Course::of_victims(stretches, |times| times.wait_ns) {
        let causes = |(place, stretch)| {
            let case = Case::new(&course, stretch, &(place..=place))?;
            Some(case.causes(&case.judge()?))
        };
        let causes: Vec<_> = stretches.iter().enumerate().map(causes).collect();
        let named = anomalies(stretches, |place| {
            causes[place].clone().filter(|ids| !ids.is_empty())
        });
        // Beside an anomaly with a culprit, a stretch without one is only its edge.
        let is_edge = |place: usize| {
            (named.iter()).any(|anomaly| {
                place + 1 >= *anomaly.places.start() && place <= anomaly.places.end() + 1
            })
        };
        let unnamed = anomalies(stretches, |place| {
            causes[place]
                .clone()
                .filter(|ids| ids.is_empty() && !is_edge(place))
        });
        findings.extend(
            named
                .iter()
                .chain(&unnamed)
                .filter_map(|anomaly| finding(&course, anomaly)),
        );
    }
    findings
}

fn finding(course: &Course, anomaly: &Anomaly) -> Option<Finding> {
    let case = Case::new(course, &anomaly.sum, &anomaly.places)?;
    let behind = case.judge()?;
    let is_proven = behind.culprits().iter().any(|culprit| culprit.has_grown);
    let (times, lost_ns) = (case.load.times, case.lost_ns(&behind));
    let discount = if case.is_batch { 4.0 } else { 1.0 } * if is_proven { 1.0 } else { 2.0 };
    let roles = Roles {
        victims: vec![course.id.clone()],
        culprits: suspect::ids(behind.culprits()),
        harm: harm(
            times.wait_ns,
            times.run_ns,
            anomaly.sum.length_ns.min(lost_ns),
        ) / discount,
        is_proven,
        is_batch: case.is_batch,
    };
    let holders = || Suspect::ranked(&case.suspects, |suspect| suspect.held_ns);
    let evidence = Evidence::Contention(Contention {
        times,
        usual: case.usual,
        behind,
        holders: case.load.holders.is_some().then(holders),
        had_idle_cpu: anomaly.sum.is_lopsided(),
    });
    (lost_ns
        >= if is_proven {
            LEAST_LOSS_NS
        } else {
            LEAST_UNPROVEN_LOSS_NS
        })
    .then(|| Finding::new(case.load.group.clone(), anomaly, evidence, roles))
}
