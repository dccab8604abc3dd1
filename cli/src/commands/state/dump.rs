//! `gale state dump`

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::Result;
use gale_checkpoint::{DataFiles, Layers, Manifest, State, Store, dead_letters};
use gale_tuple::{Entry, KEY_GROUP_COUNT, Tuple, Value, format_suggestion};
use gale_worker::StoredAggregate;
use serde::Serialize;

use crate::error::create_input_error;

/// An aggregate's partial results are merged in memory, for this many key groups at a time.
const GROUPS_PER_PASS: usize = 64;
/// The prefix of a `custom` bolt's state signature, which is part of the checkpoint format.
const CUSTOM_SIGNATURE_PREFIX: &str = "custom bolt ";

#[derive(Serialize)]
struct AggregateLine<'a> {
    key: Value<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pane: Option<[Value<'a>; 2]>,
    value: Value<'a>,
}

#[derive(Serialize)]
struct EntryLine<'a, V> {
    key: Vec<Value<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    part: Vec<Value<'a>>,
    value: V,
    #[serde(skip_serializing_if = "Option::is_none")]
    timer: Option<Value<'a>>,
}

pub async fn print_entries(
    store: Arc<dyn Store>,
    manifest: &Manifest,
    component: &str,
) -> Result<()> {
    let Some(state) = manifest.components.get(component) else {
        let names = manifest
            .components
            .keys()
            .map(String::as_str)
            .filter(|name| *name != dead_letters::COMPONENT);
        return Err(create_input_error(format!(
            "the state has no component `{component}`; {}",
            format_suggestion(component, names)
        )));
    };
    let files = DataFiles { store, token: 0, writer: String::new() };
    let items = super::read_component_items(state);
    let create_aggregate = || {
        StoredAggregate::new(
            &state.signature,
            serde_json::from_str(&state.settings).ok()?,
            items.iter().copied(),
        )
    };
    let mut output = BufWriter::new(std::io::stdout());
    for first_group in (0..KEY_GROUP_COUNT).step_by(GROUPS_PER_PASS) {
        let layers =
            Layers::new(files.clone(), first_group..first_group + GROUPS_PER_PASS, &state.segments);
        if let Some(mut aggregate) = create_aggregate() {
            layers.restore(None, |entry| aggregate.add_entry(entry)).await?;
            aggregate.visit_results(|key, pane, value| {
                write_line(&mut output, &AggregateLine { key, pane, value })
            })?;
        } else {
            layers.restore(None, |entry| write_entry(&mut output, state, entry)).await?;
        }
    }
    if create_aggregate().is_none() {
        items.iter().try_for_each(|item| {
            write_line(&mut output, &BTreeMap::from([("item", list_values(*item))]))
        })?;
    }
    Ok(output.flush()?)
}

fn write_line(output: &mut impl Write, line: &impl Serialize) -> Result<()> {
    Ok(writeln!(output, "{}", serde_json::to_string(line)?)?)
}

fn list_values(tuple: Tuple<'_>) -> Vec<Value<'_>> {
    tuple.values().collect()
}

/// Writes the values as they are stored, except that a `custom` bolt's MessagePack is decoded.
fn write_entry(output: &mut impl Write, state: &State, entry: Entry<'_>) -> Result<()> {
    let key = list_values(entry.key);
    let part = list_values(entry.part);
    let value = list_values(entry.value);
    if part.is_empty()
        && state.signature.starts_with(CUSTOM_SIGNATURE_PREFIX)
        && let [Value::Bytes(bytes), timer] = value[..]
        && let Ok(value) = rmp_serde::from_slice::<serde_json::Value>(bytes)
    {
        return write_line(output, &EntryLine { key, part, value, timer: Some(timer) });
    }
    write_line(output, &EntryLine { key, part, value, timer: None })
}
