//! Tells a worker that has run away from the other workers of its service, whose culprit it may be.

use foldhash::{HashMap, HashSet};

use crate::is_batch;
use crate::model::{Field, Process, ProcessKey, Relation};
use crate::thresholds::findings::{ACTIVE_SHARE, GROWTH, RECENT_WEIGHT, part};

#[derive(Default)]
pub struct Runaways {
    /// The share of the time that each worker ran while it still slept, as a moving average.
    usual_runs: HashMap<ProcessKey, f64>,
    present: HashSet<ProcessKey>,
}

impl Runaways {
    /// A runaway has stopped sleeping and runs more than it did, while others of its service still sleep.
    /// A worker that is starved stops sleeping too, but it runs less.
    pub fn find<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a Process>,
        length_ns: u64,
    ) -> &HashSet<ProcessKey> {
        let is_worker = |row: &&Process| {
            row.family
                .as_ref()
                .is_some_and(|family| family.relation == Relation::Worker)
        };
        let (mut runaways, mut serving) = (Vec::new(), HashSet::default());
        for row in rows.filter(is_worker) {
            let figures = &row.figures;
            let run = figures.or_zero(Field::Run) as f64 / length_ns.max(1) as f64;
            let usual = self.usual_runs.entry(row.key).or_default();
            let has_grown = run > *usual * GROWTH || self.present.contains(&row.key);
            if has_grown
                && is_batch(
                    figures.active_ns(),
                    figures.or_zero(Field::VoluntarySwitches),
                )
            {
                runaways.push(row);
            } else {
                *usual = if *usual == 0.0 {
                    run
                } else {
                    *usual + (run - *usual) * RECENT_WEIGHT
                };
                serving.extend(
                    (figures.active_ns() > part(length_ns, ACTIVE_SHARE)).then(|| row.family_key()),
                );
            }
            if row.exited {
                self.usual_runs.remove(&row.key);
            }
        }
        runaways.retain(|row| serving.contains(&row.family_key()));
        self.present = runaways.into_iter().map(|row| row.key).collect();
        &self.present
    }
}
