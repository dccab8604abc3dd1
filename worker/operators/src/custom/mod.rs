//! Adapts each of the users' traits in `gale-api` to the engine's traits.

mod async_bolt;
mod bolt;
mod context;
mod keyed;
mod sink;
mod spout;
mod time_slice;
mod windowed;

use anyhow::{Result, bail};
pub use async_bolt::adapt_async_bolt;
pub use bolt::adapt_bolt;
pub use context::{describe_stream, with_user_context};
use gale_spi::TaskContext;
use gale_topology::spec::{Custom, Kind};
pub use keyed::create_keyed_operator;
pub(crate) use keyed::describe_keyed_layout;
pub use sink::adapt_sink;
pub use spout::adapt_spout;
pub use windowed::create_window_operator;

fn get_settings<'a>(context: TaskContext<'a>) -> Result<&'a Custom> {
    let component = context.component();
    let Kind::CustomBolt(custom) = &component.kind else {
        bail!("`{}` is not a `custom` bolt", component.name)
    };
    Ok(custom)
}
