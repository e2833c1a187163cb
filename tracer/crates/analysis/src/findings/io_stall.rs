//! An I/O stall: a process group spends much of its time in state D, waiting for I/O.

use std::ops::RangeInclusive;

use super::anomaly::{Anomaly, anomalies};
use super::baseline::VictimHistory;
use super::competitor::{self, Competitor};
use super::evidence::{Evidence, IoStall};
use super::finding::{Attribution, Finding, Kind};
use super::harm::{harm, share};
use super::stretch::{Stretch, Times};
use crate::thresholds::SECOND;
use crate::thresholds::findings::{
    BATCH_DISCOUNT, CLEAR_SHARE, ENOUGH_STALL_NS, FLOOD_RATIO, GROWTH, GUESS_SHARE, HEAVY_IO_BYTES,
    HEAVY_SHARE, IO_SHARE, LEAST_STALL_NS, LIKENESS, MOST, ONSET, UNPROVEN_DISCOUNT, part,
};

/// Whether a process group moved enough to load a disk.
pub(super) fn is_heavy(times: &Times, length_ns: u64) -> bool {
    times.bytes() as f64 > HEAVY_IO_BYTES as f64 * length_ns as f64 / SECOND as f64
}

/// Whether a process group was in state D for long enough to matter.
pub(super) fn is_held(times: &Times, stretch: &Stretch) -> bool {
    times.held_ns()
        >= part(stretch.length_ns, HEAVY_SHARE)
            .clamp(1, ENOUGH_STALL_NS)
            .max(part(times.run_ns, CLEAR_SHARE))
}

/// An fsync waits for the journal too, and the kernel doesn't call that I/O.
pub(super) fn is_io(times: &Times) -> bool {
    times.iowait_ns.max(times.sync_ns) >= part(times.held_ns(), IO_SHARE)
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for victim in VictimHistory::of_victims(stretches, Times::held_ns) {
        let anomalies = anomalies(stretches, |position| {
            let stall = judge(&victim, &stretches[position], &(position..=position))?;
            // With no culprit the cause is the process group's own I/O, which is another anomaly.
            let ids = competitor::ids(&stall.culprits);
            Some(if ids.is_empty() {
                vec![victim.id.clone()]
            } else {
                ids
            })
        });
        findings.extend(
            anomalies
                .iter()
                .filter_map(|anomaly| finding(&victim, anomaly)),
        );
    }
    findings
}

fn judge(
    victim: &VictimHistory,
    now: &Stretch,
    positions: &RangeInclusive<usize>,
) -> Option<IoStall> {
    let times = Some(now.times(victim.id)).filter(|times| is_held(times, now) && is_io(times))?;
    // Where less else went on, it need not have waited less.
    let baseline = victim.baseline(now, positions).filter(|baseline| {
        let usual = baseline.times(victim.id);
        usual.held_ns() as f64 * times.run_ns as f64 * GROWTH
            <= times.held_ns() as f64 * usual.run_ns as f64
    });
    let is_other = |other: &Competitor| {
        !other.is_own
            && !now
                .loads
                .get(&other.ids[0])
                .is_some_and(|load| load.is_kernel)
    };
    let usual = |other: &Competitor, figure: fn(&Times) -> u64| {
        (baseline.as_ref())
            .map(|baseline| baseline.scaled(figure(&baseline.times(&other.ids[0])), now))
    };
    let mut competitors = Competitor::all(victim.id, now, baseline.as_ref());
    competitors.retain(is_other);
    let ranked = |weight: &dyn Fn(&Competitor) -> Option<u64>| {
        Competitor::ranked(&competitors, |other| weight(other).unwrap_or(0))
    };
    let bytes =
        |other: &Competitor| is_heavy(&other.times, now.length_ns).then(|| other.times.bytes());
    // One that moved as much in the baseline is on another device, or does it no harm.
    // With no baseline to tell by, it must be a load on some disk: very heavy, or waiting for it.
    let is_mover = |other: &Competitor| match usual(other, Times::bytes) {
        Some(usual_bytes) => usual_bytes < part(other.times.bytes(), MOST),
        None => {
            is_heavy(&other.times, now.length_ns.saturating_mul(FLOOD_RATIO))
                || is_held(&other.times, now)
        }
    };
    let movers = ranked(&|other| bytes(other).filter(|_| is_mover(other)));
    let newcomers = ranked(&|other| {
        let iowait_ns = other.times.iowait_ns;
        (other.has_grown && usual(other, |times| times.iowait_ns) < Some(iowait_ns / ONSET))
            .then_some(iowait_ns)
    });
    let culprits =
        Competitor::leading(movers, times.bytes().saturating_mul(LIKENESS)).or_else(|| {
            Competitor::leading(
                newcomers,
                part(times.held_ns().min(now.length_ns), GUESS_SHARE),
            )
        });
    let heaviest = ranked(&bytes).into_iter().next().map(Box::new);
    let usual = baseline.map(|baseline| baseline.times(victim.id));
    Some(IoStall {
        times,
        usual_share: usual.map(|usual| share(usual.held_ns(), usual.run_ns)),
        culprits: culprits.unwrap_or_default(),
        heaviest,
    })
}

fn finding(victim: &VictimHistory, anomaly: &Anomaly) -> Option<Finding> {
    let stall = judge(victim, &anomaly.sum, &anomaly.positions)
        .filter(|stall| stall.times.held_ns() >= LEAST_STALL_NS)?;
    // A job that has waited for I/O since it began is doing what it is for.
    let is_batch = victim.has_joined(&anomaly.positions) && stall.culprits.is_empty();
    let discount = match stall.usual_share {
        _ if is_batch => BATCH_DISCOUNT * UNPROVEN_DISCOUNT,
        Some(_) => 1.0,
        None => UNPROVEN_DISCOUNT,
    };
    let harm = harm(
        stall.times.held_ns(),
        stall.times.run_ns,
        anomaly.sum.length_ns,
    ) / discount;
    let who = Attribution {
        victims: vec![victim.id.clone()],
        culprits: competitor::ids(&stall.culprits),

        is_proven: !stall.culprits.is_empty() && stall.usual_share.is_some(),
        is_batch,
    };
    let group = anomaly.sum.loads.get(victim.id)?.group.clone();
    Some(
        Finding::new(
            Kind::IoStall,
            group,
            stall.times.held_ns(),
            harm,
            Evidence::IoStall(stall),
        )
        .during(anomaly, who),
    )
}
