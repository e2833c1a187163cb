//! The signals that end a run in good order.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM. Once this exists they no longer kill the process, and none is missed.
pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
    pub was_requested: bool,
}

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            was_requested: false,
        })
    }

    /// It is safe to cancel.
    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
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
