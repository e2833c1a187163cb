//! The time ledger under the counters. Their clock cuts its intervals.

use std::time::Duration;

use anyhow::Result;

use crate::analysis;
use crate::model::{Interval, Pid, Selection};
use crate::source::live::{Live, Options, Schedule};

/// One interval that outlasts any run.
pub const ENDLESS: Schedule = Schedule {
    interval: Duration::from_hours(100 * 365 * 24),
    count: None,
    duration: None,
};

pub struct OptionalLedger {
    /// The hooks, or why they are not attached.
    live: Result<Live, String>,
    selection: Selection,
}

impl OptionalLedger {
    /// Counters need no BPF, so a failure is only a reason.
    pub fn attach(selection: &Selection, objection: Option<&str>) -> Self {
        let live = match objection {
            Some(objection) => Err(objection.to_owned()),
            None => {
                Live::attach(&Options::default(), selection).map_err(|error| format!("{error:#}"))
            }
        };
        Self {
            live,
            selection: selection.clone(),
        }
    }

    pub fn begin(&mut self) -> Result<()> {
        if let Ok(live) = &mut self.live {
            live.begin()?;
            live.plan(&ENDLESS)?;
        }
        Ok(())
    }

    /// Frees dead threads' slots until it is cancelled.
    pub async fn tend(&mut self) -> Result<()> {
        match &mut self.live {
            Ok(live) => live.wait().await,
            Err(_) => std::future::pending().await,
        }
    }

    pub fn await_exit(&self, pid: Pid) {
        if let Ok(live) = &self.live {
            live.await_exit(pid);
        }
    }

    /// Ends an interval, and starts the next. The inner error is the reason why there is no ledger.
    pub fn cut(&mut self) -> Result<Result<Interval, String>> {
        let live = match &mut self.live {
            Ok(live) => live,
            Err(reason) => return Ok(Err(reason.clone())),
        };
        let mut interval = live.cut(&ENDLESS)?;
        analysis::select_ids(&mut interval, &self.selection);
        analysis::narrow(&mut interval, &self.selection);
        Ok(Ok(interval))
    }
}
