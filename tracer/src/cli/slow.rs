//! `--slow`: has the event log looked at when the lookout says so, and gives each interval the episodes that were found.

use std::time::Duration;

use anyhow::Result;

use super::duration;
use crate::analysis::why::SlowWatch;
use crate::model::{Interval, Selection};
use crate::source::live::{Live, Options};
use crate::source::lookout::{Lookout, Moment, Work};
use crate::sys::heap;

const THRESHOLDS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_hours(1);

/// What is known of stacks and threads is dropped when it has grown large, but no more often than this.
const RENEWAL_NS: u64 = 3600 * 1_000_000_000;

#[derive(clap::Args)]
pub struct Threshold {
    /// Explain each episode, such as a request, that takes this long. That stores names of functions and files, and addresses
    #[arg(long, value_name = "TIME", value_parser = parse)]
    pub slow: Option<Duration>,
}

fn parse(text: &str) -> Result<Duration, String> {
    let threshold = Some(duration::parse(text)?).filter(|it| THRESHOLDS.contains(it));
    threshold.ok_or("it must be from 1ms to 1h".into())
}

impl Threshold {
    pub fn apply(&self, options: Options, selection: &Selection) -> Options {
        match self.slow {
            Some(threshold) => options.with_slow(threshold, selection.is_everything()),
            None => options,
        }
    }
}

pub struct SlowEpisodes {
    lookout: Lookout,
    watch: SlowWatch,
    renewed_ns: u64,
}

impl SlowEpisodes {
    /// `live` should not have begun.
    pub fn start(live: &mut Live, selection: &Selection) -> Result<Self> {
        let lookout = Lookout::start(live, selection)?;
        let watch = SlowWatch::new(lookout.start_ns, lookout.slow_ns, live.sees_answers());
        Ok(Self {
            renewed_ns: lookout.start_ns,
            lookout,
            watch,
        })
    }

    /// Returns how soon to do it again.
    pub fn poll(&mut self, live: &mut Live) -> Result<Duration> {
        self.look(live, Moment::Poll)?;
        Ok(self.lookout.pause())
    }

    /// Returns whether it did.
    fn look(&mut self, live: &mut Live, moment: Moment) -> Result<bool> {
        let Some(look) = self.lookout.poll(live, moment)? else {
            return Ok(false);
        };
        self.lookout.tell(live, &look, &mut self.watch)?;
        let lessons = self.watch.review(look.end_ns, &self.lookout.log.names());
        heap::trim();
        self.lookout.teach(live, look, lessons);
        Ok(true)
    }

    /// Gives an interval that has just been cut its episodes.
    pub fn add_to(
        &mut self,
        interval: &mut Interval,
        live: &mut Live,
        is_last: bool,
    ) -> Result<()> {
        let end_ns = live.window().start_ns;
        let moment = match () {
            () if is_last => Moment::Last,
            () if self.watch.has_unfinished(end_ns) => Moment::Unfinished,
            () => Moment::Cut,
        };
        let has_looked = self.look(live, moment)?;
        let (work, log) = (Work::begin(), &mut self.lookout.log);
        if has_looked && (is_last || self.watch.has_unfinished(end_ns)) {
            let holds = log.holds(live, self.watch.lock_waiters())?;
            (self.watch).add_unfinished(end_ns, is_last, &holds, &log.names());
        }
        let slow = self.watch.take(end_ns, |ns| live.time_of(ns), &log.names());
        interval.slow = Some(slow.into());
        interval.health.add(log.health(live));
        if end_ns > self.renewed_ns + RENEWAL_NS && (log.is_worn() || self.watch.is_worn()) {
            self.renewed_ns = end_ns;
            self.lookout.renew(live);
            self.watch.renew(end_ns);
        }
        self.lookout.pay(work);
        Ok(())
    }
}
