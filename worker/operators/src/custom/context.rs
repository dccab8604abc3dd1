//! Describes a task to user code, without the plan's types.

use std::sync::Arc;

use gale_api::{Component, Context, Health};
use gale_spi::TaskContext;
use gale_topology::graph::Stream;

/// Calls `create` with the users' view of `context`.
pub fn with_user_context<T>(context: TaskContext<'_>, create: impl FnOnce(Context<'_>) -> T) -> T {
    let streams = &context.component().streams;
    let component = Component {
        name: context.component().name.clone(),
        task_count: context.task_count(),
        inputs: context.inputs().map(describe_stream).collect(),
        streams: streams.iter().map(describe_stream).collect(),
        subscribers: (0..streams.len()).map(|stream| context.get_subscribers(stream)).collect(),
        config: context.get_config(),
    };
    let health = Health::new(Arc::new(context.health.clone()));
    create(Context::new(
        &component,
        context.task,
        context.saved_items,
        &health,
        &context.run.metrics,
    ))
}

/// Returns the users' view of `stream`.
pub fn describe_stream(stream: &Stream) -> gale_api::Stream {
    gale_api::Stream { name: stream.name.clone(), fields: stream.fields.clone() }
}
