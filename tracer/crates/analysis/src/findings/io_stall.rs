//! An I/O stall: a process group spends much of its time in state D, waiting for I/O.

use std::ops::RangeInclusive;

use super::anomaly::{Anomaly, anomalies};
use super::course::{Course, GROWTH};
use super::stretch::{Stretch, Times};
use super::suspect::{self, Suspect};
use super::{Evidence, Finding, MS, Roles, harm, share};

pub(super) const LEAST_LOSS_NS: u64 = 500 * MS;

#[derive(Clone, Debug)]
pub struct IoStall {
    pub times: Times,
    /// The share of its working time that the victim lost in baseline stretches, if it had any.
    pub usual_share: Option<f64>,
    /// Those that moved far more bytes than the victim, or began to do I/O when its waiting grew. It may be on another device.
    pub culprits: Vec<Suspect>,
    /// The other process group that read and wrote most, if that was much.
    pub heaviest: Option<Box<Suspect>>,
}

/// Whether a process group moved a mebibyte a second.
pub(super) fn is_heavy(times: &Times, length_ns: u64) -> bool {
    times.bytes() > length_ns / 954
}

/// Whether a process group was in state D for long enough to matter.
pub(super) fn is_held(times: &Times, stretch: &Stretch) -> bool {
    times.held_ns()
        >= (stretch.length_ns / 5)
            .clamp(1, 2000 * MS)
            .max(times.run_ns / 10)
}

/// An fsync waits for the journal too, and the kernel doesn't call that I/O.
pub(super) fn is_io(times: &Times) -> bool {
    times.iowait_ns.max(times.sync_ns) >= times.held_ns() / 5
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for course in Course::of_victims(stretches, Times::held_ns) {
        let anomalies = anomalies(stretches, |place| {
            let stall = judge(&course, &stretches[place], &(place..=place))?;
            // With no culprit the cause is the process group's own I/O, which is another anomaly.
            let ids = suspect::ids(&stall.culprits);
            Some(if ids.is_empty() {
                vec![course.id.clone()]
            } else {
                ids
            })
        });
        findings.extend(
            anomalies
                .iter()
                .filter_map(|anomaly| finding(&course, anomaly)),
        );
    }
    findings
}

fn judge(course: &Course, now: &Stretch, places: &RangeInclusive<usize>) -> Option<IoStall> {
    let times = Some(now.times(course.id)).filter(|times| is_held(times, now) && is_io(times))?;
    // Where less else went on, it need not have waited less.
    let baseline = course.baseline(now, places).filter(|baseline| {
        let usual = baseline.times(course.id);
        usual.held_ns() as f64 * times.run_ns as f64 * GROWTH
            <= times.held_ns() as f64 * usual.run_ns as f64
    });
    let is_other = |suspect: &Suspect| {
        !suspect.is_own
            && !now
                .loads
                .get(&suspect.ids[0])
                .is_some_and(|load| load.is_kernel)
    };
    let usual = |suspect: &Suspect, figure: fn(&Times) -> u64| {
        (baseline.as_ref())
            .map(|baseline| baseline.scaled(figure(&baseline.times(&suspect.ids[0])), now))
    };
    let mut suspects = Suspect::all(course.id, now, baseline.as_ref());
    suspects.retain(is_other);
    let ranked = |weight: &dyn Fn(&Suspect) -> Option<u64>| {
        Suspect::ranked(&suspects, |suspect| weight(suspect).unwrap_or(0))
    };
    let bytes =
        |suspect: &Suspect| is_heavy(&suspect.times, now.length_ns).then(|| suspect.times.bytes());
    // One that moved as much while the victim was baseline is on another device, or does it no harm.
    // With no baseline to tell by, it must be a load on some disk: very heavy, or waiting for it.
    let is_mover = |suspect: &Suspect| match usual(suspect, Times::bytes) {
        Some(usual_bytes) => usual_bytes < suspect.times.bytes() / 2,
        None => {
            is_heavy(&suspect.times, now.length_ns.saturating_mul(16))
                || is_held(&suspect.times, now)
        }
    };
    let movers = ranked(&|suspect| bytes(suspect).filter(|_| is_mover(suspect)));
    let newcomers = ranked(&|suspect| {
        let iowait_ns = suspect.times.iowait_ns;
        (suspect.has_grown && usual(suspect, |times| times.iowait_ns) < Some(iowait_ns / 4))
            .then_some(iowait_ns)
    });
    let culprits = Suspect::leading(movers, times.bytes().saturating_mul(4))
        .or_else(|| Suspect::leading(newcomers, times.held_ns().min(now.length_ns) / 4));
    let heaviest = ranked(&bytes).into_iter().next().map(Box::new);
    let usual = baseline.map(|baseline| baseline.times(course.id));
    Some(IoStall {
        times,
        usual_share: usual.map(|usual| share(usual.held_ns(), usual.run_ns)),
        culprits: culprits.unwrap_or_default(),
        heaviest,
    })
}

fn finding(course: &Course, anomaly: &Anomaly) -> Option<Finding> {
    let stall = judge(course, &anomaly.sum, &anomaly.places)
        .filter(|stall| stall.times.held_ns() >= LEAST_LOSS_NS)?;
    // A job that has waited for I/O since it began is doing what it is for.
    let is_batch = course.has_joined(&anomaly.places) && stall.culprits.is_empty();
    let discount = match stall.usual_share {
        _ if is_batch => 8.0,
        Some(_) => 1.0,
        None => 2.0,
    };
    let roles = Roles {
        victims: vec![course.id.clone()],
        culprits: suspect::ids(&stall.culprits),
        harm: harm(
            stall.times.held_ns(),
            stall.times.run_ns,
            anomaly.sum.length_ns,
        ) / discount,
        is_proven: !stall.culprits.is_empty() && stall.usual_share.is_some(),
        is_batch,
    };
    let victim = anomaly.sum.loads.get(course.id)?.group.clone();
    Some(Finding::new(
        victim,
        anomaly,
        Evidence::IoStall(stall),
        roles,
    ))
}
