//! Configures this process's logs, which go to standard error.

use std::sync::OnceLock;

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

/// These libraries log at most at `info`: their debug output is very large and can contain credentials.
const RESTRICTED_TARGETS: [&str; 8] =
    ["h2", "hyper", "kube", "object_store", "rustls", "tonic", "tower", "tungstenite"];

/// The handle of the filter, and the initial level.
static FILTER: OnceLock<(reload::Handle<Targets, Registry>, Level)> = OnceLock::new();

fn build_filter(level: Level) -> Targets {
    Targets::new()
        .with_default(level)
        .with_targets(RESTRICTED_TARGETS.map(|name| (name, level.min(Level::INFO))))
}

/// Installs the global subscriber. A daemon writes logfmt, which cannot be confused with the JSON that
/// `print` writes to the same container log.
pub fn install_subscriber(level: Level, is_daemon: bool) {
    let (filter, handle) = reload::Layer::new(build_filter(level));
    let _ = FILTER.set((handle, level));
    let subscriber = tracing_subscriber::registry().with(filter);
    if is_daemon {
        let format = tracing_logfmt::builder()
            .with_target(false)
            .with_span_name(false)
            .with_span_path(false);
        subscriber.with(format.layer().with_writer(std::io::stderr)).init();
    } else {
        let message_only =
            debug_fn(
                |writer, field, value| {
                    if field.name() == "message" { write!(writer, "{value:?}") } else { Ok(()) }
                },
            );
        let layer = fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .without_time()
            .fmt_fields(message_only);
        subscriber.with(layer.with_filter(filter_fn(|metadata| metadata.is_event()))).init();
    }
}

/// Returns the current log level.
pub fn get_level() -> LevelFilter {
    let current =
        FILTER.get().and_then(|(handle, _)| handle.with_current(Targets::default_level).ok()?);
    current.unwrap_or(LevelFilter::INFO)
}

/// Sets the log level. If `name` is `None` or invalid, restores the initial level.
pub fn set_level(name: Option<&str>) {
    let Some((handle, initial_level)) = FILTER.get() else { return };
    let level = name.and_then(|name| name.parse().ok()).unwrap_or(*initial_level);
    if get_level() != level {
        let _ = handle.reload(build_filter(level));
        tracing::info!("the log level is now {}", level.as_str().to_lowercase());
    }
}
