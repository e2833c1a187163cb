//! A burst: for a while, one process group does far more than is usual for the recording.

use foldhash::HashMap;

use super::anomaly::{Anomaly, anomalies};
use super::evidence::{Burst, Evidence};
use super::finding::{Attribution, Finding, Kind};
use super::stretch::{GroupId, Stretch, Times};
use crate::model::ProcessGroup;
use crate::thresholds::findings::{
    BURST_CPUS, BURST_DISCOUNT, BUSIER, BUSY_CPU, GROWTH, JUMP, LEAST_BURST_NS, QUIET_SHARE,
};
use crate::{Part, gather};

/// The quieter half of a recording, as numbers of threads.
struct Usual<'a> {
    active: f64,
    runs: HashMap<&'a GroupId, f64>,
}

/// Processes that ran more than usual.
struct Rise {
    group: ProcessGroup,
    ids: Vec<GroupId>,
    added_run_ns: u64,
    active_ns: u64,
}

impl Part for Rise {
    fn group(&mut self) -> &mut ProcessGroup {
        &mut self.group
    }

    fn size(&self) -> u64 {
        self.added_run_ns
    }

    fn add(&mut self, mut other: Self) {
        self.ids.append(&mut other.ids);
        self.added_run_ns = self.added_run_ns.saturating_add(other.added_run_ns);
        self.active_ns = self.active_ns.saturating_add(other.active_ns);
    }
}

fn sum(stretch: &Stretch, ns: fn(&Times) -> u64) -> u64 {
    (stretch.selected().map(|(_, load)| ns(&load.times))).fold(0, u64::saturating_add)
}

fn active(stretch: &Stretch) -> f64 {
    stretch.rate(sum(stretch, Times::active_ns))
}

impl<'a> Usual<'a> {
    fn new(stretches: &'a [Stretch]) -> Self {
        let mut quiet: Vec<_> = stretches
            .iter()
            .map(|stretch| (active(stretch), stretch))
            .collect();
        quiet.sort_by(|a, b| a.0.total_cmp(&b.0));
        let half_ns = stretches
            .iter()
            .map(|stretch| stretch.length_ns as f64)
            .sum::<f64>()
            * QUIET_SHARE;
        let (mut usual, mut length_ns) = (
            Self {
                active: 0.0,
                runs: HashMap::default(),
            },
            0.0,
        );
        for (active, stretch) in quiet {
            usual.active = active;
            for (id, load) in stretch.selected() {
                *usual.runs.entry(id).or_default() += load.times.run_ns as f64;
            }
            length_ns += stretch.length_ns as f64;
            if length_ns >= half_ns {
                break;
            }
        }
        usual
            .runs
            .values_mut()
            .for_each(|run| *run /= length_ns.max(1.0));
        usual
    }

    /// Those that added most run time, if they made a burst. A victim adds waiting, but no run time.
    fn leaders(&self, stretch: &Stretch) -> Option<Rise> {
        if active(stretch) < self.active * BUSIER {
            return None;
        }
        let rises = stretch.selected().filter_map(|(id, load)| {
            let usual_ns = (self.runs.get(id).unwrap_or(&0.0) * stretch.length_ns as f64) as u64;
            (load.times.run_ns / JUMP > usual_ns).then(|| Rise {
                group: load.group.clone(),
                ids: vec![id.clone()],
                added_run_ns: load.times.run_ns - usual_ns,
                active_ns: load.times.active_ns(),
            })
        });
        let rises = gather(rises);
        let active_ns = rises
            .iter()
            .map(|rise| rise.active_ns)
            .fold(0, u64::saturating_add);
        let is_large = stretch.rate(active_ns) >= stretch.machine.cpus.max(2) as f64 * BURST_CPUS;
        // The last interval of a run may be a moment long, and then any load is chance.
        rises
            .into_iter()
            .next()
            .filter(|_| is_large && active_ns >= LEAST_BURST_NS)
    }
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let usual = Usual::new(stretches);
    let anomalies = anomalies(stretches, |at| Some(usual.leaders(&stretches[at])?.ids));
    anomalies
        .iter()
        .filter_map(|anomaly| finding(anomaly, &usual))
        .collect()
}

fn finding(anomaly: &Anomaly, usual: &Usual) -> Option<Finding> {
    let (now, leaders) = (&anomaly.sum, usual.leaders(&anomaly.sum)?);
    let is_full =
        now.rate(sum(now, |times| times.run_ns)) >= now.machine.cpus.max(1) as f64 * BUSY_CPU;
    let exits = leaders
        .ids
        .iter()
        .map(|id| now.times(id).exits)
        .fold(0, u64::saturating_add);
    let burst = Burst {
        active_ns: sum(now, Times::active_ns),
        usual_ns: (usual.active * now.length_ns as f64) as u64,
        added_run_ns: leaders.added_run_ns,
        stands_alone: is_full && active(now) >= usual.active * JUMP as f64,
        is_job: exits > 1 && exits as f64 > now.rate(leaders.active_ns) * GROWTH,
        leaders: leaders.group,
    };
    let family = burst
        .leaders
        .family
        .as_ref()
        .filter(|_| burst.leaders.pid().is_none());
    let subject = family.map_or(burst.leaders.clone(), ProcessGroup::head_of);
    let harm = burst.added_run_ns.min(now.length_ns) as f64 / BURST_DISCOUNT;
    let who = Attribution {
        culprits: leaders.ids,

        ..Attribution::default()
    };
    Some(
        Finding::new(
            Kind::Burst,
            subject,
            burst.active_ns,
            harm,
            Evidence::Burst(burst),
        )
        .during(anomaly, who),
    )
}
