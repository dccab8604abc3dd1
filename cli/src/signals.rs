//! Handlers for the signals that request a shutdown.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The handlers for SIGINT and SIGTERM. Once they are installed, neither signal terminates the process.
pub struct ShutdownSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl ShutdownSignals {
    pub fn new() -> Result<Self> {
        Ok(ShutdownSignals {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for either signal.
    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
