//! Every row's figures over time, in bounded room, for the page.
//!
//! All hosts share one grid of *slices*. An interval is in the slice that holds its end, as it is in a window of
//! `--since` and `--until`. So the sum of any run of slices is what `report` gives for that window.
//! To make room, slices are joined, and the least active rows are merged. No figure is lost by either.

mod cells;
mod flames;
mod latencies;
mod tracks;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

pub use self::cells::Place;
use self::cells::{Cells, Summable, coarser};
use self::flames::Flames;
use self::latencies::Latencies;
use self::tracks::Tracks;
pub use self::tracks::{Member, Track};
use crate::model::{By, Interval, Name, Selection};

const MAX_SLICES: usize = 1000;
/// Rows are merged before there are fewer slices than this.
const FEW_SLICES: usize = 60;
/// Slices are joined again before there are fewer rows than this.
const FEW_ROWS: usize = 200;
const MAX_CELLS: usize = 300_000;
/// Of all hosts together.
const SHOWN_STACKS: usize = 2000;
/// From a millisecond to 12 minutes, through the usual intervals. Then each step doubles.
const FACTORS: [i64; 11] = [10, 10, 5, 2, 2, 5, 2, 3, 2, 2, 3];

/// The time that some intervals cover.
#[derive(Clone, Copy, Default)]
pub struct Cover {
    /// The first start and the last end.
    pub span: Option<(Timestamp, Timestamp)>,
    pub intervals: u64,
    pub length_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
}

impl Summable for Cover {
    fn add(&mut self, other: &Self) {
        let spans = self.span.into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.intervals += other.intervals;
        self.length_ns = self.length_ns.saturating_add(other.length_ns);
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
    }
}

#[derive(Default)]
pub struct HostHistory {
    pub covers: Cells<Cover>,
    pub tracks: Tracks,
    pub latencies: Latencies,
    pub flames: Flames,
}

pub struct History {
    /// Over all hosts.
    pub slices: Cells<Cover>,
    pub hosts: BTreeMap<Name, HostHistory>,
    /// Without one, each interval begins at the epoch.
    pub has_clock: bool,
    step_ms: i64,
    coarsenings: usize,
    /// How many more rows can be added before the cells must be counted.
    room: usize,
}

impl Default for History {
    fn default() -> Self {
        Self {
            slices: Cells::default(),
            hosts: BTreeMap::new(),
            has_clock: true,
            step_ms: 1,
            coarsenings: 0,
            room: MAX_CELLS,
        }
    }
}

impl History {
    pub fn add(&mut self, interval: &Interval, selection: &Selection) {
        let span = interval.start().zip(interval.end);
        self.has_clock &= span.is_some();
        let length = SignedDuration::from_nanos(interval.length_ns.cast_signed());
        let epoch = Timestamp::UNIX_EPOCH;
        let span = span.unwrap_or((epoch, epoch.checked_add(length).unwrap_or(epoch)));
        let place = coarser(
            span.1.as_millisecond() * i64::from(self.has_clock),
            self.step_ms,
        );
        let cpus = interval.all_cpus().unwrap_or_default();
        let cover = Cover {
            span: Some(span),
            intervals: 1,
            length_ns: interval.length_ns,
            busy_ns: cpus.busy_ns,
            idle_ns: cpus.idle_ns,
        };
        self.slices.at(place).add(&cover);
        let host = self.hosts.entry(interval.origin.host.clone()).or_default();
        host.covers.at(place).add(&cover);
        (host.latencies).add(interval.services.as_deref().unwrap_or_default(), place);
        (interval.profile.iter()).for_each(|it| host.flames.add(it, place));
        let by = selection.by.unwrap_or_default();
        (host.tracks).add(
            interval,
            place,
            by,
            by == By::Thread || !selection.tids.is_empty(),
        );

        while self.slices.len() > MAX_SLICES {
            self.coarsen();
        }
        let rows = 1 + interval.figures().count() + interval.threads.len();
        self.room = self.room.saturating_sub(rows);
        if self.room == 0 {
            while self.cell_count() > MAX_CELLS && self.shrink() {}
            self.room = MAX_CELLS / 4;
        }
    }

    /// Call it after the last interval.
    pub fn finish(&mut self, selection: &Selection) {
        let stacks = SHOWN_STACKS / self.hosts.len().max(1);
        for host in self.hosts.values_mut() {
            host.tracks.drop_stray_threads();
            host.flames.thin(stacks);
            if selection.by != Some(By::Thread) {
                host.tracks.drop_only_threads();
            }
        }
        // Hosts don't cut at the same moments, and a slice should have them all.
        let whole = self.whole();
        let usual_ms = whole.length_ns / whole.intervals.max(1) / 1_000_000;
        while self.hosts.len() > 1 && self.step_ms.cast_unsigned() < usual_ms * 9 / 10 {
            self.coarsen();
        }
    }

    pub fn whole(&self) -> Cover {
        let mut whole = Cover::default();
        self.slices.iter().for_each(|(_, slice)| whole.add(slice));
        whole
    }

    fn cell_count(&self) -> usize {
        let tracks = (self.hosts.values()).flat_map(|host| host.tracks.by_member.values());
        tracks.map(|track| track.cells.len()).sum()
    }

    /// Merges what tells least. Returns whether there was anything to merge.
    pub fn shrink(&mut self) -> bool {
        if self.slices.len() <= FEW_SLICES && (self.thin_flames() | self.merge_rows(FEW_ROWS)) {
            return true;
        }
        let count = self.slices.len();
        // The epoch divides every grid, so two slices may be the fewest.
        while count > 2 && self.slices.len() == count {
            self.coarsen();
        }
        count > 2 || self.merge_rows(0)
    }

    /// Returns whether there are fewer stacks now.
    fn thin_flames(&mut self) -> bool {
        let thin = |host: &mut HostHistory| {
            let count = host.flames.0.len();
            host.flames.thin(count / 4);
            host.flames.0.len() < count
        };
        self.hosts
            .values_mut()
            .map(thin)
            .filter(|&has_fewer| has_fewer)
            .count()
            > 0
    }

    fn coarsen(&mut self) {
        let factor = FACTORS.get(self.coarsenings).copied().unwrap_or(2);
        (self.step_ms, self.coarsenings) =
            (self.step_ms.saturating_mul(factor), self.coarsenings + 1);
        self.slices.coarsen(factor);
        for host in self.hosts.values_mut() {
            host.covers.coarsen(factor);
            (host.latencies.0.values_mut()).for_each(|it| it.cells.coarsen(factor));
            (host.flames.0.values_mut()).for_each(|cells| cells.coarsen(factor));
            (host.tracks.by_member.values_mut()).for_each(|track| track.cells.coarsen(factor));
        }
    }

    /// Merges the least active third of the rows, unless there are no more than `least`.
    fn merge_rows(&mut self, least: usize) -> bool {
        let mut rows = Vec::new();
        for (index, host) in self.hosts.values().enumerate() {
            let own = host.tracks.activities();
            rows.extend(
                own.map(|(member, ns)| (ns, member.parent().is_none(), index, member.clone())),
            );
        }
        if rows.len() <= least {
            return false;
        }
        rows.sort_unstable();
        rows.truncate(rows.len().div_ceil(3));
        let mut hosts: Vec<_> = self.hosts.values_mut().collect();
        for (active_ns, _, index, member) in rows {
            hosts[index].tracks.merge(&member, active_ns);
        }
        (hosts.iter_mut()).for_each(|host| host.tracks.drop_stray_threads());
        true
    }
}
