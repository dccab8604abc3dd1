use gale_topology::spec::OnDataLoss;

/// A source or a destination no longer has data that the topology's state depends on. Retrying cannot fix this.
#[derive(Debug, thiserror::Error)]
#[error("data loss: {0}; restore that data, or set `onDataLoss: continue` on this component")]
pub struct DataLoss(pub String);

/// The run has ended without a failure of this worker, and the next may start without a backoff.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(pub String);

/// The `onDataLoss` setting of one component.
#[derive(Clone, Debug)]
pub struct DataLossPolicy {
    pub(crate) component: String,
    pub(crate) action: OnDataLoss,
}

impl DataLossPolicy {
    /// Creates the error that ends the run after a `loss` that may affect records since the last
    /// checkpoint. With `continue`, the next run starts from that checkpoint and finds `loss` again.
    pub fn create_rewind_error(&self, loss: DataLoss) -> crate::Error {
        match self.action {
            OnDataLoss::Fail => loss.into(),
            OnDataLoss::Continue => Interrupted(loss.0).into(),
        }
    }

    /// Returns `loss` as an error, or with `onDataLoss: continue` only logs it.
    pub fn handle_loss(&self, loss: DataLoss) -> Result<(), DataLoss> {
        match self.action {
            OnDataLoss::Fail => Err(loss),
            OnDataLoss::Continue => {
                let component = &self.component;
                tracing::warn!(component, "{component}: data loss: {}; continuing", loss.0);
                Ok(())
            }
        }
    }
}
