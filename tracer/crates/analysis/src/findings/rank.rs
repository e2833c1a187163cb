//! Drops the findings that are only the other side of another, joins those with one cause, and ranks them.

use foldhash::HashMap;

use super::contention::Behind;
use super::stretch::Id;
use super::{Evidence, Finding};

const MAX_INCIDENTS: usize = 8;
const MAX_FINDINGS_IN_ONE: usize = 8;
/// Of an incident that keeps coming back, only the worst are shown.
const MAX_REPEATS: usize = 2;
/// Sifting sets each finding against every other, so it takes only this many of a host's: the worst.
const MAX_SIFTED: usize = 1000;

/// Findings with one cause at one time. The first is the one to read.
#[derive(Clone, Debug)]
pub struct Incident {
    pub findings: Vec<Finding>,
    harm: f64,
}

impl Incident {
    pub(super) fn of(finding: Finding) -> Self {
        Self {
            harm: finding.roles.harm,
            findings: vec![finding],
        }
    }
}

fn meet(a: &[Id], b: &[Id]) -> bool {
    a.iter().any(|id| b.contains(id))
}

impl Finding {
    /// The part of its stretches that another finding has too.
    fn overlap(&self, other: &Self) -> f64 {
        let first = *self.places.start().max(other.places.start());
        let last = *self.places.end().min(other.places.end());
        (last + 1).saturating_sub(first) as f64
            / (self.places.end() + 1 - self.places.start()) as f64
    }

    /// A culprit waits too, behind its victim. That is no finding.
    fn is_reverse_of(&self, other: &Self, other_is_worse: bool) -> bool {
        let (own, others) = (&self.roles, &other.roles);
        let is_mutual = meet(&others.victims, &own.culprits);
        let other_wins = match (own.is_proven, others.is_proven) {
            (true, false) => false,
            (false, true) => true,
            _ => other_is_worse || (!is_mutual && !own.is_proven),
        };
        matches!(
            self.evidence,
            Evidence::Contention(_) | Evidence::IoStall(_) | Evidence::Blocking(_)
        ) && !others.victims.is_empty()
            && meet(&own.victims, &others.culprits)
            && self.overlap(other) >= 0.5
            && other_wins
    }

    /// A stuck thread is in state D, so it looks like a stall too. One that is short of memory looks like either.
    fn is_part_of(&self, other: &Self) -> bool {
        let is_stall = matches!(self.evidence, Evidence::IoStall(_) | Evidence::Blocking(_));
        let share = other.evidence.ns() as f64 / self.evidence.ns().max(1) as f64;
        let is_explained = match other.evidence {
            Evidence::Stuck(_) => is_stall && share >= 1.0 / 3.0,
            // A disk that another floods may be a second trouble.
            Evidence::MemoryStall(_) if !self.roles.culprits.is_empty() => {
                is_stall && share >= 0.75
            }
            Evidence::MemoryStall(_) => {
                (is_stall || matches!(self.evidence, Evidence::Stuck(_))) && share >= 1.0 / 3.0
            }
            _ => false,
        };
        is_explained && meet(&self.roles.victims, &other.roles.victims) && self.overlap(other) > 0.0
    }

    fn has_cause_of(&self, other: &Self) -> bool {
        meet(&self.roles.culprits, &other.roles.culprits)
            && self.overlap(other).max(other.overlap(self)) >= 0.5
    }

    /// Whether it is only a busy time, in which no other process group was held up.
    fn is_harmless(&self, all: &[Finding]) -> bool {
        let Evidence::Burst(burst) = &self.evidence else {
            return false;
        };
        let mut victims = all
            .iter()
            .filter(|other| !other.roles.victims.is_empty() && self.has_cause_of(other));
        match burst.is_job {
            true => victims.all(|victim| victim.roles.is_batch),
            false => !burst.stands_alone && victims.next().is_none(),
        }
    }

    /// Whether it only waited behind another victim, which their common culprit had slowed.
    fn blames_victim_of(&self, other: &Self, other_is_worse: bool) -> bool {
        !self.roles.is_proven
            && !other.roles.is_batch
            && !other.roles.culprits.is_empty()
            && meet(&self.roles.culprits, &other.roles.victims)
            && self.overlap(other) >= 0.5
            && (other_is_worse || !meet(&other.roles.culprits, &self.roles.victims))
    }

    /// The order within an incident. A storm says more than the batch job that it slowed.
    fn tier(&self) -> u8 {
        match &self.evidence {
            Evidence::Burst(_) => 4,
            _ if self.roles.is_batch => 3,
            Evidence::Storm(_) => 2,
            Evidence::Contention(contention) if matches!(contention.behind, Behind::Several(_)) => {
                1
            }
            _ => 0,
        }
    }
}

/// Leaves the findings in order, the worst first.
pub(super) fn sift(findings: &mut Vec<Finding>) {
    findings.sort_by(|a, b| b.roles.harm.total_cmp(&a.roles.harm));
    findings.truncate(MAX_SIFTED);
    let all = std::mem::take(findings);
    for (at, finding) in all.iter().enumerate() {
        let explains = |(other_at, other): (usize, &Finding)| {
            other_at != at
                && (finding.is_reverse_of(other, other_at < at)
                    || finding.blames_victim_of(other, other_at < at)
                    || finding.is_part_of(other))
        };
        if !all.iter().enumerate().any(explains) {
            findings.push(finding.clone());
        }
    }
    let all = findings.clone();
    findings.retain(|finding| !finding.is_harmless(&all));
}

/// `findings` come worst first. Each storm is an incident of its own, whomever it shares.
pub(super) fn incidents(findings: Vec<Finding>) -> Vec<Incident> {
    let mut incidents: Vec<Incident> = Vec::new();
    let is_storm = |finding: &Finding| matches!(finding.evidence, Evidence::Storm(_));
    for finding in findings {
        let fits = |incident: &&mut Incident| {
            finding.has_cause_of(&incident.findings[0])
                && !(is_storm(&finding) && incident.findings.iter().any(is_storm))
        };
        match incidents.iter_mut().find(fits) {
            Some(incident) => incident.findings.push(finding),
            None => incidents.push(Incident::of(finding)),
        }
    }
    for incident in &mut incidents {
        // A server and its client suffer about alike, and chance decides who more. The server is older.
        let victims = incident
            .findings
            .iter()
            .filter(|finding| finding.tier() == 0);
        let least = victims
            .map(|finding| finding.roles.harm)
            .fold(0.0, f64::max)
            / 5.0;
        let age = |finding: &Finding| {
            if finding.roles.harm >= least {
                finding.start_us
            } else {
                u64::MAX
            }
        };
        (incident.findings).sort_by_key(|finding| (finding.tier(), age(finding)));
    }
    incidents
}

/// Keeps the worst incidents of all hosts, and returns how many findings that leaves out.
pub fn shortlist(incidents: &mut Vec<Incident>) -> u64 {
    let count = |incidents: &[Incident]| {
        incidents
            .iter()
            .map(|i| i.findings.len() as u64)
            .sum::<u64>()
    };
    let before = count(incidents);
    incidents.sort_by(|a, b| b.harm.total_cmp(&a.harm));
    let mut repeats: HashMap<_, usize> = HashMap::default();
    incidents.retain(|incident| {
        let first = &incident.findings[0];
        let culprit = match &first.evidence {
            Evidence::Slow(slow) => Some(slow.path.cause().place.name().clone()),
            _ => first.roles.culprits.first().map(|id| id.kin.comm.clone()),
        };
        let key = (
            first.host.clone(),
            first.evidence.kind(),
            first.subject.kin(),
            culprit,
        );
        *repeats
            .entry(key)
            .and_modify(|seen| *seen += 1)
            .or_insert(1)
            <= MAX_REPEATS
    });
    incidents.truncate(MAX_INCIDENTS);
    for incident in &mut *incidents {
        incident.findings.truncate(MAX_FINDINGS_IN_ONE);
    }
    before - count(incidents)
}
