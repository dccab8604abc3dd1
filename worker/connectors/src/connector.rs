//! The trait that each connector implements.

use anyhow::Result;
use gale_spi::{Instance, SourceOperator, TaskContext, async_trait};
use gale_topology::protocol::assignment::TopologyIdentity;
use gale_tuple::Tuple;

/// A spout, sink or lookup of an external system, together with its settings from the spec.
///
/// A system's directory has one implementation for each of these roles that it supports, and
/// [`crate::registry`] maps the spec to them.
#[async_trait]
pub(crate) trait Connector: Send + Sync {
    /// Creates one task. It must not wait for the server: the task connects, and retries, by itself.
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance>;

    /// Fails if the settings cannot work in this process's environment, as with an unset variable or a
    /// malformed URL. It does not contact the server.
    fn validate_settings(&self) -> Result<()>;

    /// Returns whether the tasks may block their thread, and so need threads of their own.
    fn may_block(&self) -> bool {
        false
    }

    /// Fails with [`gale_spi::DataLoss`] if the server does not have the positions that the spout
    /// `component_name` has stored in `items`. Any other error means that the result is unknown.
    async fn verify_positions(
        &self,
        _topology: &TopologyIdentity,
        _component_name: &str,
        _items: &[Tuple<'_>],
    ) -> Result<()> {
        Ok(())
    }

    /// Returns one line for each split that a spout has stored in `items`. A checkpoint has no spec, so
    /// in place of settings this gets `variant`: the words of the state signature after `KIND spout`.
    fn describe_positions(_variant: &[&str], items: &[Tuple<'_>]) -> Vec<String>
    where
        Self: Sized,
    {
        crate::positions::describe_as_json(items)
    }
}

/// Wraps `spout` as the result of [`Connector::create_task`].
pub(crate) fn box_spout(spout: impl SourceOperator + 'static) -> Instance {
    Instance::Spout(Box::new(spout))
}
