//! A deadlock that `run --slow` has proved.

use jiff::Timestamp;

use super::slow::{finding, nanos, subject};
use super::{Evidence, Finding};
use crate::model::explanation::deadlock_ns;
use crate::model::slow::Deadlock;

pub(super) fn of(
    Deadlock { seen, threads, .. }: &Deadlock,
    end: Option<Timestamp>,
) -> Option<Finding> {
    let ns = deadlock_ns(threads);
    let span = seen.and_then(|seen| Some((seen.checked_sub(nanos(ns)).ok()?, seen)));
    let subject = subject(threads.get(..1)?.iter().map(|thread| &thread.step.group));
    Some(finding(
        subject,
        span,
        *seen >= end,
        f64::MAX,
        Evidence::Deadlock(threads.clone()),
    ))
}
