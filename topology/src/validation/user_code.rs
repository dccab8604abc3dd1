//! Validates the settings of `custom`, `python` and `shell` components.

use std::collections::BTreeMap;

use super::validator::Validator;
use crate::graph::{Component, Stream};
use crate::spec::{Custom, Python, Shell};

impl Validator<'_> {
    /// Returns the declared streams. `kind` is the key of the settings in the manifest, and `sources`
    /// is empty for a spout.
    pub fn check_custom(
        &mut self,
        kind: &str,
        custom: &Custom,
        sources: &[(&Component, &Stream)],
    ) -> Vec<Stream> {
        let Custom { key, window, timers, concurrency, retries, delivery, .. } = custom;
        let is_keyed = key.is_some() || window.is_some();
        if sources.is_empty()
            && (is_keyed
                || timers.is_some()
                || concurrency.is_some()
                || retries.is_some()
                || delivery.is_some())
        {
            self.add_error(
                kind,
                "`key`, `window`, `timers`, `concurrency`, `retries` and `delivery` are valid only on a bolt",
            );
        } else if timers.is_some() && (key.is_none() || window.is_some()) {
            self.add_error(
                &format!("{kind}.timers"),
                "`timers` needs `key`, and cannot be combined with `window`",
            );
        } else if concurrency.is_some() && is_keyed {
            self.add_error(
                &format!("{kind}.concurrency"),
                "`key` and `window` cannot be combined with `concurrency`",
            );
        }
        for (source, input) in sources {
            self.check_fields_exist(&format!("{kind}.key"), key.iter().flatten(), input);
            if window.is_some()
                && (input.changelog.is_some() || input.fields != sources[0].1.fields)
            {
                self.add_error("inputs", format!("`{kind}.window` needs inputs that have the same fields and are not updating streams, unlike `{}`", source.name));
            }
        }
        if let Some(window) = window {
            self.check_window(&format!("{kind}.window"), window);
        }
        self.resolve_declared_streams(kind, &custom.outputs)
    }

    /// Returns the declared streams. `sources` is empty for a spout.
    pub fn check_python(
        &mut self,
        python: &Python,
        sources: &[(&Component, &Stream)],
    ) -> Vec<Stream> {
        let Python { class, outputs, key, window, timers, ttl, concurrency, retries, .. } =
            python.clone();
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| !c.is_ascii() || c.is_alphanumeric() || c == '_')
        };
        let is_valid = class.split_once(':').is_some_and(|(module, name)| {
            module.split('.').all(|part| !part.is_empty() && !part.contains('/'))
                && is_identifier(name)
        });
        if !is_valid {
            self.add_error("python.class", format!("`{class}` is not of the form `MODULE:NAME`; for the class `Split` in `bolts.py`, write `bolts:Split`"));
        }
        if ttl.is_some() && (key.is_none() || window.is_some()) {
            self.add_error("python.ttl", "`ttl` needs `key`, and cannot be combined with `window`");
        }
        // These keys have the same rules as in `custom`.
        let shared =
            Custom { outputs, key, window, timers, concurrency, retries, ..Custom::default() };
        self.check_custom("python", &shared, sources)
    }

    pub fn check_custom_sink(&mut self, sink: &Custom, input: &Stream) {
        self.check_fields_exist("custom.key", sink.key.iter().flatten(), input);
        for (key, is_set) in [
            ("custom.outputs", !sink.outputs.is_empty()),
            ("custom.window", sink.window.is_some()),
            ("custom.timers", sink.timers.is_some()),
            ("custom.concurrency", sink.concurrency.is_some()),
            ("custom.retries", sink.retries.is_some()),
        ] {
            if is_set {
                self.add_error(key, format!("`{key}` cannot be combined with `custom.delivery`"));
            }
        }
    }

    pub fn check_shell(&mut self, shell: &Shell, sources: &[(&Component, &Stream)]) -> Vec<Stream> {
        if sources.is_empty() && (shell.retries.is_some() || shell.acks.is_some()) {
            self.add_error("shell", "`shell.retries` and `shell.acks` are valid only on a bolt");
        } else if !sources.is_empty() && shell.max_pending.is_some() {
            self.add_error("shell.maxPending", "`shell.maxPending` is valid only on a spout");
        }
        self.resolve_declared_streams("shell", &shell.outputs)
    }

    pub fn resolve_declared_streams(
        &mut self,
        kind: &str,
        outputs: &BTreeMap<String, Vec<String>>,
    ) -> Vec<Stream> {
        let mut streams = Vec::new();
        for (name, fields) in outputs {
            let key = format!("{kind}.outputs.{name}");
            if name == "errors" {
                self.add_error(
                    &key,
                    "the stream name `errors` is reserved, because every component has that stream",
                );
            }
            self.check_unique_fields(&key, fields);
            streams.push(Stream::new(name, fields.clone()));
        }
        streams.sort_by_key(|stream| stream.name != "default");
        streams
    }
}
