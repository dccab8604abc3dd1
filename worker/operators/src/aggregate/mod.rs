//! The `aggregate` bolt.
//!
//! Without a window, or with a time window, it has two phases. A [`Combiner`] in each upstream task
//! evaluates the arguments and pre-aggregates the tuples of each key, so that a hot key does not overload
//! the task that owns it. The bolt merges those partial results; see [`partial_row`].
//!
//! The bounds of [`session_windows`] and [`count_windows`] depend on each tuple, so those receive the tuples.
//! So does the aggregate of a [`changelog`], which has to retract them.

mod accumulators;
mod arguments;
mod changelog;
mod combiner;
mod count_windows;
mod deferred;
mod exact_sum;
mod functions;
mod layout;
mod migration;
mod pane_keys;
mod partial_row;
mod pool;
mod running;
mod session_windows;
mod sliding_sums;
mod stored;
mod time_windows;

use anyhow::{Context as _, Result, anyhow};
pub(crate) use combiner::Combiner;
use gale_spi::{Operator, TaskContext};
use gale_topology::spec::{self, WindowKind};
pub(crate) use layout::describe_layout;
pub use migration::create_migration;
pub use stored::StoredAggregate;

use self::accumulators::Accumulators;
use self::arguments::ArgumentEvaluator;
use self::changelog::ChangelogAggregate;
use self::count_windows::CountWindowAggregate;
use self::running::RunningAggregate;
use self::session_windows::SessionWindowAggregate;
use self::time_windows::TimeWindowAggregate;

/// Creates one task of the aggregate with these `settings`.
pub fn create(context: TaskContext<'_>, settings: &spec::Aggregate) -> Result<Box<dyn Operator>> {
    if context.component().reads_changelog {
        return Ok(Box::new(ChangelogAggregate::new(context, settings)?));
    }
    let input = context.inputs().next().context("the aggregate has no input")?;
    let accumulators =
        Accumulators::new(&ArgumentEvaluator::new(settings, input)?.list_functions());
    let Some(window) = &settings.window else {
        return Ok(Box::new(RunningAggregate::new(context, settings, accumulators)));
    };
    Ok(match window.resolve_kind().map_err(|error| anyhow!(error))? {
        WindowKind::Time { .. } => {
            Box::new(TimeWindowAggregate::new(context, settings, window, accumulators)?)
        }
        WindowKind::Count(extent) => {
            Box::new(CountWindowAggregate::new(context, settings, extent, accumulators)?)
        }
        WindowKind::Session { gap } => {
            Box::new(SessionWindowAggregate::new(context, settings, gap, accumulators)?)
        }
    })
}
