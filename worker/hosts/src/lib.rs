//! Hosts for components that run in a child process.
//!
//! Storm's unchanged programs use `multilang`. Other languages use Gale's own [`protocol`]: the
//! operators in [`hosted`] are the same for all of them, and a language such as `python` only starts
//! its process. All `java` tasks of a worker share one JVM.

mod child;
pub mod hosted;
mod java;
mod multilang;
pub mod protocol;
mod python;

use anyhow::Result;
use gale_spi::{Instance, TaskContext};
use gale_topology::spec::Kind;

pub use self::java::validate_jvm;
use self::multilang::{ShellBolt, ShellSpout};

/// Creates one task of a hosted component. Returns `None` for any other component.
pub fn create(context: TaskContext<'_>) -> Result<Option<Instance>> {
    Ok(Some(match &context.component().kind {
        Kind::ShellSpout(shell) => Instance::Spout(Box::new(ShellSpout::new(context, shell)?)),
        Kind::ShellBolt(shell) => Instance::Bolt(Box::new(ShellBolt::new(context, shell)?)),
        Kind::PythonSpout(python) | Kind::PythonBolt(python) => python::create(context, python)?,
        Kind::JavaSpout(_) | Kind::JavaBolt(_) => java::create(context)?,
        _ => return Ok(None),
    }))
}

/// Returns an error if a hosted component's settings cannot work in this process's environment.
pub fn validate(kind: &Kind) -> Result<()> {
    match kind {
        Kind::ShellSpout(shell) | Kind::ShellBolt(shell) => multilang::validate_settings(shell),
        Kind::PythonSpout(python) | Kind::PythonBolt(python) => {
            python::build_command(python).map(drop)
        }
        _ => Ok(()),
    }
}

/// Returns whether the tasks of `kind` block their thread while their child process works.
pub fn may_block(kind: &Kind) -> bool {
    matches!(kind, Kind::PythonSpout(_) | Kind::PythonBolt(_))
}
