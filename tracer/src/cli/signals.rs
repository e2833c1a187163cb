//! The signals that end a run in good order.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How long a signal waits for a reader that has stopped reading.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// SIGINT, SIGTERM and SIGHUP. Once this exists they no longer kill the process, and none is missed.
pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
    pub was_requested: bool,
}

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            // Under nohup a hangup must stay ignored.
            hangup: signal(if ignores_hangup() {
                SignalKind::terminate()
            } else {
                SignalKind::hangup()
            })?,
            was_requested: false,
        })
    }

    /// It is safe to cancel.
    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
        self.was_requested = true;
    }

    /// Returns `limit` after a signal has come, now or earlier.
    pub async fn patience(&mut self, limit: Duration) {
        if !self.was_requested {
            self.requested().await;
        }
        tokio::time::sleep(limit).await;
    }
}

fn ignores_hangup() -> bool {
    let status = crate::host::task::status("self").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (libc::SIGHUP - 1) != 0)
}
