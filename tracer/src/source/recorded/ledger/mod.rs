//! The ledger of a recording: its scheduler events, through the state machine that the hooks use.

mod coverage;
mod replay;
mod rows;
mod slots;
mod thread;

use anyhow::{Result, ensure};

use crate::model::{Interval, Selection};
use crate::perf::{Reader, sched};

/// One interval, from the first sample to the last, with a row for every thread that an event names.
pub(crate) fn import(reader: &mut Reader, selection: &Selection) -> Result<Interval> {
    let catalog = &reader.metadata().catalog;
    let lack = catalog.lack(
        "no sched_switch or sched_stat_runtime events",
        "perf sched record -- sleep 10",
    );
    let is_usable = |event: &crate::perf::catalog::EventType| {
        event
            .format
            .as_ref()
            .is_some_and(|format| [sched::SWITCH, sched::RUNTIME].contains(&format.name()))
    };
    ensure!(catalog.types().iter().any(is_usable), lack);

    let decoder = sched::Decoder::new(catalog);
    let mut replay = replay::Replay::new(catalog, selection.tree);
    reader.try_for_each(
        #[inline(always)]
        |record| {
            replay.add(&decoder, &record);
            Ok(())
        },
    )?;
    ensure!(
        replay.window.is_some(),
        "the recording was set up for scheduler events, but holds none with a time"
    );
    Ok(rows::interval(replay, reader, selection.wants_threads()))
}
