//! The worst victim of each interval, for the timeline. Where there is a finding, the two agree.

use super::evidence::{Behind, Evidence};
use super::finding::{Finding, Seen};
use super::rank::Incident;
use super::stretch::{GroupId, Load, Stretch};
use crate::gather;
use crate::model::{Field, ProcessGroup};
use crate::thresholds::findings::{CAUSE_SHARE, HEAVY_SHARE, NOTICEABLE_SHARE, part};

#[derive(Clone, Debug)]
pub struct Victim {
    pub group: ProcessGroup,
    /// Runqueue, throttled, iowait, blocked or a memory stall.
    pub state: Field,
    pub lost_ns: u64,
    pub culprit: Option<ProcessGroup>,
    /// Whether the culprit is only who was busy meanwhile.
    pub is_guess: bool,
}

/// `incidents` come worst first.
pub(super) fn of(stretches: &[Stretch], incidents: &[Incident]) -> Vec<Option<Victim>> {
    let findings = incidents.iter().flat_map(|incident| &incident.findings);
    let findings = findings.filter_map(|finding| Some((finding, finding.seen.as_ref()?)));
    let victim = |(position, stretch): (usize, &Stretch)| {
        let of_finding = (findings.clone())
            .filter(|(_, seen)| seen.positions.contains(&position))
            .find_map(|(finding, seen)| Victim::of_finding(finding, seen, stretch));
        of_finding.or_else(|| {
            let is_culprit = |id: &GroupId| {
                findings
                    .clone()
                    .any(|(_, seen)| seen.who.culprits.contains(id))
            };
            let loads = stretch
                .selected()
                .filter(|(id, load)| !load.is_kernel && !is_culprit(id));
            let victims = loads.filter_map(|(_, load)| Victim::of_load(load, stretch));
            // With no finding, waiting behind itself is no news.
            let is_own = |victim: &Victim| {
                victim
                    .culprit
                    .as_ref()
                    .is_some_and(|culprit| culprit.family_key() == victim.group.family_key())
            };
            victims
                .filter(|victim| !is_own(victim))
                .max_by_key(|victim| victim.lost_ns)
        })
    };
    stretches.iter().enumerate().map(victim).collect()
}

impl Victim {
    /// Its largest loss, if that is noticeable in the interval.
    fn of_load(load: &Load, stretch: &Stretch) -> Option<Self> {
        let times = &load.times;
        let losses = [
            (Field::Runqueue, times.wait_ns),
            (Field::Throttled, times.throttled_ns),
            (Field::Iowait, times.iowait_ns),
            (Field::Blocked, times.blocked_ns),
        ];
        let worst = match times.memory_ns >= part(times.active_ns(), HEAVY_SHARE).max(1) {
            true => Some((Field::MemoryStall, times.memory_ns)),
            false => losses.into_iter().max_by_key(|loss| loss.1),
        };
        let (state, lost_ns) =
            worst.filter(|loss| loss.1 > part(stretch.length_ns, NOTICEABLE_SHARE))?;
        let culprit = match state {
            Field::Runqueue => {
                let holders = gather(
                    load.holders
                        .iter()
                        .flatten()
                        .map(|(_, holder)| holder.clone()),
                );
                holders
                    .into_iter()
                    .next()
                    .filter(|holder| holder.1 >= part(lost_ns, CAUSE_SHARE))
                    .map(|holder| holder.0)
            }
            Field::Throttled => load.group.cgroup.clone().map(ProcessGroup::of_cgroup),
            _ => None,
        };
        Some(Self {
            group: load.group.clone(),
            state,
            lost_ns,
            culprit,
            is_guess: false,
        })
    }

    fn of_finding(finding: &Finding, seen: &Seen, stretch: &Stretch) -> Option<Self> {
        let loads = seen
            .who
            .victims
            .iter()
            .filter_map(|id| stretch.loads.get(id));
        let victims = loads.filter_map(|load| Self::of_load(load, stretch));
        let mut victim = victims.max_by_key(|victim| victim.lost_ns)?;
        let (culprits, is_guess) = match (&finding.evidence, victim.state) {
            (Evidence::Contention(contention), Field::Runqueue) => match &contention.behind {
                Behind::Known(culprits) | Behind::Partly(culprits) => (culprits, false),
                Behind::Guessed(culprits) => (culprits, true),
                _ => return Some(victim),
            },
            (Evidence::IoStall(stall), Field::Iowait | Field::Blocked) => (&stall.culprits, true),
            _ => return Some(victim),
        };
        if let Some(culprit) = culprits.first() {
            (victim.culprit, victim.is_guess) = (Some(culprit.group.clone()), is_guess);
        }
        Some(victim)
    }
}
