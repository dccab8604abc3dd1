//! Runs `java` components in one JVM for each worker and run.
//!
//! The JVMs route the tuples between Java components, and track their trees, without the worker's
//! tasks. Each Java task still has one of those. It takes part in checkpoints, and exchanges rows with
//! the components of other kinds. `docs/java-host.md` describes the design.

mod bolt;
mod description;
mod frame;
mod link;
mod pending;
mod spout;
mod supervisor;

use anyhow::Result;
use gale_spi::{Instance, TaskContext};

pub use self::description::validate_jvm;

pub(crate) fn create(context: TaskContext<'_>) -> Result<Instance> {
    let link = link::TaskLink::connect(context)?;
    Ok(match context.component().is_spout() {
        true => Instance::Spout(Box::new(spout::JavaSpout(link))),
        false => Instance::Bolt(Box::new(bolt::JavaBolt::new(context, link))),
    })
}
