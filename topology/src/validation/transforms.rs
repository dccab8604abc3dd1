//! Validates the stateless bolts, and derives the key that an updating stream has after them.

use std::collections::{BTreeMap, BTreeSet};

use gale_expression::Expression;
use gale_tuple::{Tuple, Value};

use super::validator::Validator;
use crate::graph::{Changelog, Stream};
use crate::spec::category::Stateless;
use crate::spec::{Filter, Kind, Map, OnMissing, Parse, Split};

/// The fields and the changelog of a bolt's `default` stream.
type OutputSchema = (Vec<String>, Option<Changelog>);

impl Validator<'_> {
    pub fn check_stateless_bolt(&mut self, bolt: Stateless<'_>, input: &Stream) -> Option<Stream> {
        let (fields, changelog) = match bolt {
            Stateless::Parse(parse) => self.check_parse(parse, input)?,
            Stateless::Filter(filter) => self.check_filter(filter, input),
            Stateless::Map(map) => self.check_map(map, input),
            Stateless::Split(split) => self.check_split(split, input)?,
            Stateless::Lookup(lookup) => {
                let fields = self.check_lookup(lookup, input);
                (fields, self.derive_filtered(input, lookup.missing != OnMissing::Keep))
            }
        };
        Some(Stream { changelog, is_windowed: input.is_windowed, ..Stream::new("default", fields) })
    }

    /// Rejects an updating `input` in which a key does not identify one row.
    pub fn check_unique_key(&mut self, key: &str, input: &Stream) {
        if let Some(bolt) = input.changelog.as_ref().and_then(|input| input.invalidated_by.as_ref())
        {
            self.add_error(key, format!(
                "after `{bolt}`, a key of the updating stream does not identify one row, so outdated rows would be kept; add `index` to a `split`, give each updating input its own bolt, and filter before ranking windows"
            ));
        }
    }

    fn check_filter(&mut self, filter: &Filter, input: &Stream) -> OutputSchema {
        let predicate = self.check_expression("filter.where", &filter.r#where, input);
        if let Ok(mut constant) = Expression::compile(&filter.r#where, &[])
            && !matches!(constant.eval(Tuple::new(&[])), Ok(Value::Bool(_)))
        {
            self.add_error(
                "filter.where",
                "`where` is a constant that is not a boolean; check for an extra pair of quotes",
            );
        }
        let reads_only_key =
            predicate.is_none_or(|predicate| find_expression_sources(&predicate, input).is_some());
        let passes_only_final =
            input.find_window_key_slot().is_some() && requires_final_result(&filter.r#where);
        (input.fields.clone(), self.derive_filtered(input, !reads_only_key && !passes_only_final))
    }

    /// Returns the changelog after a bolt that `can_drop_update` of a row that it has passed before.
    fn derive_filtered(&self, input: &Stream, can_drop_update: bool) -> Option<Changelog> {
        let mut changelog = input.changelog.clone()?;
        if can_drop_update && changelog.invalidated_by.is_none() {
            // The ranking of one window is no reason to delete that of an earlier one.
            if input.is_windowed && changelog.key.is_empty() && !changelog.has_deletes {
                changelog.invalidated_by = Some(self.name.into());
            } else {
                changelog.has_deletes = true;
            }
        }
        Some(changelog)
    }

    /// Returns the changelog after a bolt that copies only the fields that satisfy `is_kept`.
    fn derive_projected(
        &mut self,
        key: &str,
        input: &Stream,
        is_kept: impl Fn(&String) -> bool,
    ) -> Option<Changelog> {
        let mut changelog = input.changelog.clone()?;
        if let Some(field) = changelog.key.iter().find(|field| !is_kept(field)) {
            self.add_lost_key_error(key, field, "copy it to another field with a `map` first");
        }
        changelog.derived_fields.retain(|field, _| is_kept(field));
        Some(changelog)
    }

    fn add_lost_key_error(&mut self, key: &str, field: &str, advice: &str) {
        self.add_error(key, format!(
            "`{field}` is the key of an updating stream, which identifies the row that an update replaces; {advice}"
        ));
    }

    fn check_parse(&mut self, parse: &Parse, input: &Stream) -> Option<OutputSchema> {
        if parse.decode.changelog.is_some() {
            self.add_error("parse.changelog", "`changelog` is valid only in a spout's `decode`");
        }
        self.check_fields_exist("parse.field", [&parse.field], input)?;
        let kept: Vec<_> = parse
            .get_kept_slots(&input.fields)
            .into_iter()
            .map(|slot| input.fields[slot].clone())
            .collect();
        let changelog = self.derive_projected("parse", input, |field| kept.contains(field));
        Some(([kept, self.check_decode("parse", &parse.decode, false)?].concat(), changelog))
    }

    fn check_map(&mut self, map: &Map, input: &Stream) -> OutputSchema {
        let mut expressions = BTreeMap::new();
        for (name, source) in &map.set {
            expressions
                .insert(name, self.check_expression(&format!("map.set.{name}"), source, input));
        }
        self.check_fields_exist(
            "map.keep",
            map.keep.iter().flatten().filter(|field| !map.set.contains_key(*field)),
            input,
        );
        let fields = map.get_output_fields(&input.fields);
        self.check_unique_fields("map", &fields);
        let Some(changelog) = &input.changelog else { return (fields, None) };

        let mut new_names = BTreeMap::new();
        for field in &changelog.key {
            let copy = find_key_copy(map, input, field).unwrap_or_else(|| {
                self.add_lost_key_error("map", field, "keep it, under any name, and write the new value to another field; only a `map` whose output goes to aggregates alone may drop it");
                field.clone()
            });
            new_names.insert(field, copy);
        }
        let key: Vec<_> = changelog.key.iter().map(|field| new_names[field].clone()).collect();
        let derive_field = |field: &String| {
            let sources = match expressions.get(field) {
                Some(Some(expression)) => find_expression_sources(expression, input),
                // The expression is invalid, which must not cause further errors.
                Some(None) => Some(BTreeSet::new()),
                None => changelog.find_key_sources([field]),
            };
            let sources = sources?.into_iter().map(|source| new_names[&source].clone());
            Some((field.clone(), sources.collect::<BTreeSet<_>>()))
        };
        let derived_fields =
            fields.iter().filter(|field| !key.contains(field)).filter_map(derive_field).collect();
        (fields, Some(Changelog { key, derived_fields, ..changelog.clone() }))
    }

    fn check_split(&mut self, split: &Split, input: &Stream) -> Option<OutputSchema> {
        self.check_fields_exist("split.field", [&split.field], input)?;
        let mut changelog =
            self.derive_projected("split.field", input, |field| *field != split.field);
        let mut fields = input.fields.clone();
        fields[input.find_slot(&split.field)?].clone_from(&split.into);
        fields.extend(split.index.clone());
        self.check_unique_fields("split.into", &fields);
        if let Some(changelog) = changelog.as_mut().filter(|input| input.invalidated_by.is_none()) {
            changelog.key.extend(split.index.clone());
            changelog.has_deletes = split.index.is_some();
            changelog.invalidated_by = split.index.is_none().then(|| self.name.into());
        }
        Some((fields, changelog))
    }
}

/// Returns the fields of the key of `input` from which `expression` is computed, or `None` if its
/// value can differ between two tuples with the same key.
fn find_expression_sources(expression: &Expression, input: &Stream) -> Option<BTreeSet<String>> {
    let changelog = input.changelog.as_ref().filter(|_| expression.is_deterministic())?;
    changelog.find_key_sources(expression.slots().iter().map(|&slot| &input.fields[slot]))
}

/// Returns whether `predicate` is a conjunction that starts or ends with the field `final`. It then
/// passes only the last update of each window.
fn requires_final_result(predicate: &str) -> bool {
    let operands: Vec<_> = predicate.split("&&").map(str::trim).collect();
    let is_final = |operand: Option<&&str>| matches!(operand, Some(&("final" | "final == true")));
    !predicate.contains("||")
        && !predicate.contains('?')
        && (is_final(operands.first()) || is_final(operands.last()))
}

fn format_hidden_key_name(field: &str) -> String {
    format!("_key_{field}")
}

/// Returns the output field of `map` that has the value of the key's `field`.
fn find_key_copy(map: &Map, input: &Stream, field: &String) -> Option<String> {
    if !map.set.contains_key(field) && map.get_output_fields(&input.fields).contains(field) {
        return Some(field.clone());
    }
    let slot = input.find_slot(field);
    // Later bolts recognize a window by the name of its field.
    let is_renamable = slot != input.find_window_key_slot();
    let is_copy = |(name, source): &(&String, &String)| {
        let source_slot = || Expression::compile(source, &input.fields).ok()?.field_slot();
        **name == format_hidden_key_name(field) || (is_renamable && source_slot() == slot)
    };
    map.set.iter().find(is_copy).map(|(name, _)| name.clone())
}

/// Adds the fields that identify each output row of the bolt `name`, if its settings omit them.
/// Only aggregates may read the output, since any other bolt would expose those fields.
pub(super) fn add_hidden_key(name: &str, kind: &mut Kind, input: &Stream) {
    let Some(changelog) = &input.changelog else { return };
    if let Kind::Split(split) = kind {
        split.index.get_or_insert_with(|| format_hidden_key_name(name));
    } else if let Kind::Map(map) = kind {
        for field in &changelog.key {
            if find_key_copy(map, input, field).is_none() {
                let source = format!("fields[{}]", serde_json::json!(field));
                map.set.insert(format_hidden_key_name(field), source);
            }
        }
    }
}
