//! What lost events left unexplained, in words. A loss that changes no conclusion is not mentioned.

use crate::model::{Field, Figures, Interval};
use crate::text::units::{counted, duration};

/// `rows` are the interval's processes, with any that were folded out of it.
pub fn phrases<'a>(interval: &Interval, rows: impl Iterator<Item = &'a Figures>) -> Vec<String> {
    let health = &interval.health;
    let phrases = [
        unexplained_ns(rows, interval.length_ns).map(|ns| {
            format!(
                "lost events left {} of thread time unexplained",
                duration(ns)
            )
        }),
        (health.lost.threads > 0).then(|| {
            let threads = counted(health.lost.threads, "thread");
            format!("no room for {threads}: raise --max-threads")
        }),
        (health.lost.requests > 0).then(|| {
            format!(
                "no room to count {} of the requests and calls",
                health.lost.requests
            )
        }),
        (health.merged_intervals > 0).then(|| {
            let merged = counted(health.merged_intervals, "interval");
            format!("{merged} merged, as the output was read too slowly")
        }),
        (health.merged_intervals > 0 && health.lost.exits > 0)
            .then(|| format!("no rows for {}", counted(health.lost.exits, "exit"))),
    ];
    phrases.into_iter().flatten().collect()
}

/// The unknown time, if it is a fifth of all time, or a twentieth of the working time of the rows that worked.
fn unexplained_ns<'a>(rows: impl Iterator<Item = &'a Figures>, length_ns: u64) -> Option<u64> {
    let (mut all, mut working) = ([0_u64; 2], [0_u64; 2]);
    let add = |sums: &mut [u64; 2], unknown_ns, whole_ns| {
        *sums = [
            sums[0].saturating_add(unknown_ns),
            sums[1].saturating_add(whole_ns),
        ];
    };
    for row in rows {
        let unknown_ns = row.or_zero(Field::Unknown);
        add(&mut all, unknown_ns, row.or_zero(Field::Alive));
        if row.active_ns() > length_ns / 100 {
            // The rest of it was most likely sleep.
            add(
                &mut working,
                unknown_ns.min(row.active_ns()),
                row.active_ns(),
            );
        }
    }
    let matters =
        |[unknown_ns, whole_ns]: [u64; 2]| unknown_ns > (whole_ns / 20).max(length_ns / 50);
    (matters([all[0] / 4, all[1]]) || matters(working)).then_some(all[0])
}
