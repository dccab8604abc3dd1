//! Infers the number types of all streams, to reject ambiguous divisions. See [`NumberType`].

use std::cell::LazyCell;
use std::collections::BTreeMap;

use gale_expression::{FieldTypes, NumberType};

use super::ValidationErrors;
use crate::graph::{Component, Graph};
use crate::spec::category::{Category, Sink, Stateful, Stateless, UserCode};
use crate::spec::{Decode, FieldType, Format, Kind};

pub(super) fn check_divisions(graph: &Graph, errors: &mut ValidationErrors) {
    // Indexed by component, then by stream.
    let mut types: Vec<Vec<FieldTypes>> = Vec::new();
    for component in &graph.components {
        let inputs: Vec<_> =
            component.inputs.iter().map(|edge| &types[edge.from][edge.stream]).collect();
        for (key, source) in list_expressions(&component.kind) {
            if let Some(error) =
                inputs.iter().find_map(|input| NumberType::infer(source, input).err())
            {
                errors.add(
                    format!("{}.{}.{key}", component.field_path(), component.kind.name()),
                    error,
                );
            }
        }
        let streams = component.streams.iter().map(|stream| {
            let infer = |field: &String| match &*stream.name {
                "errors" if field == "tuple" => NumberType::Untyped,
                "errors" => NumberType::Declared,
                _ => infer_output(graph, component, field, &inputs),
            };
            stream.fields.iter().map(|field| (field.clone(), infer(field))).collect()
        });
        types.push(streams.collect());
    }
}

/// Rejects a field of the static type `decimal` before a `shell` bolt in Python, which would round it.
pub(super) fn check_shell_decimals(graph: &Graph, errors: &mut ValidationErrors) {
    let runs_python =
        |bolt: &&Component| matches!(&bolt.kind, Kind::ShellBolt(shell) if shell.runs_python());
    let types = LazyCell::new(|| graph.infer_static_types());
    for bolt in graph.components.iter().filter(runs_python) {
        let inputs = bolt.inputs.iter().filter(|edge| edge.stream == 0);
        for (field, _) in
            inputs.flat_map(|edge| &types[edge.from]).filter(|(_, name)| **name == "decimal")
        {
            errors.add(
                format!("{}.shell", bolt.field_path()),
                format!("the input field `{field}` is a decimal, which Python's `json` reads as a float; in a `map`, set it to `string({field})` to keep its digits, or to `double({field})`"),
            );
        }
    }
}

/// Returns the number type of one `field` that `component` emits.
fn infer_output(
    graph: &Graph,
    component: &Component,
    field: &String,
    inputs: &[&FieldTypes],
) -> NumberType {
    let merge_inputs = |infer: &dyn Fn(&FieldTypes) -> Option<NumberType>| {
        inputs
            .iter()
            .map(|input| infer(input).unwrap_or_default())
            .reduce(NumberType::merge)
            .unwrap_or_default()
    };
    let copy_field = |name: &String| merge_inputs(&|input| input.get(name).cloned());
    let compute_field = |sources: &BTreeMap<String, String>| match sources.get(field) {
        Some(source) => merge_inputs(&|input| NumberType::infer(source, input).ok()),
        None => copy_field(field),
    };
    match component.kind.as_category() {
        Category::Source(..) => (graph.get_declared_decode(component))
            .and_then(|decode| infer_decoded(decode, field))
            .unwrap_or_default(),
        Category::Stateless(bolt) => match bolt {
            Stateless::Parse(parse) => {
                infer_decoded(&parse.decode, field).unwrap_or_else(|| copy_field(field))
            }
            Stateless::Map(map) => compute_field(&map.set),
            Stateless::Split(split) if *field == split.into => copy_field(&split.field),
            Stateless::Lookup(lookup) if *field == lookup.into => NumberType::Untyped,
            Stateless::Filter(_) | Stateless::Split(_) | Stateless::Lookup(_) => copy_field(field),
        },
        Category::Stateful(bolt) => match bolt {
            Stateful::Aggregate(aggregate) if aggregate.by.contains(field) => {
                copy_field(field).into_key_type()
            }
            Stateful::Aggregate(aggregate) => compute_field(&aggregate.compute),
            Stateful::Top(_) if field == "ranking" => {
                merge_inputs(&|input| Some(NumberType::Object(input.clone())))
            }
            Stateful::Top(_) | Stateful::MergeTop => copy_field(field),
            Stateful::Match(settings) if settings.by.contains(field) => {
                copy_field(field).into_key_type()
            }
            Stateful::Match(_) => merge_inputs(&|input| Some(NumberType::Object(input.clone()))),
            Stateful::Dedupe(_) => copy_field(field),
            Stateful::Join(_, sides) => {
                let side =
                    sides.iter().zip(inputs).find(|(side, _)| side.r#as.as_ref() == Some(field));
                side.map_or(NumberType::Declared, |(_, &input)| NumberType::Object(input.clone()))
            }
        },
        Category::UserCode(
            UserCode::ShellSpout(_)
            | UserCode::Java(_)
            | UserCode::ShellBolt(_)
            | UserCode::PythonSpout(_)
            | UserCode::PythonBolt(_),
        ) => NumberType::Untyped,
        Category::UserCode(UserCode::CustomBolt(custom))
            if custom.key.iter().flatten().any(|key| key == field) =>
        {
            copy_field(field).into_key_type()
        }
        // Rust code may emit a value that it has received.
        Category::UserCode(UserCode::CustomSpout(_) | UserCode::CustomBolt(_))
        | Category::Sink(_) => copy_field(field),
    }
}

/// Returns `None` if `decode` does not produce `field`.
fn infer_decoded(decode: &Decode, field: &String) -> Option<NumberType> {
    decode.get_output_fields().contains(field).then(|| match decode.types.get(field) {
        Some(FieldType::Double | FieldType::Decimal) => NumberType::Fractional,
        Some(FieldType::String | FieldType::Int | FieldType::Bool) => NumberType::Declared,
        None => match decode.format {
            Format::Json | Format::Avro | Format::Protobuf | Format::Parquet => NumberType::Untyped,
            Format::Lines | Format::Csv | Format::Regex | Format::Bytes => NumberType::Declared,
        },
    })
}

/// Returns the CEL expressions of `kind`, each with its key relative to the kind's settings.
fn list_expressions(kind: &Kind) -> Vec<(String, &String)> {
    fn list_named<'k>(
        key: &str,
        named: impl IntoIterator<Item = (&'k String, &'k String)>,
    ) -> Vec<(String, &'k String)> {
        named.into_iter().map(|(name, source)| (format!("{key}.{name}"), source)).collect()
    }
    let (named, single) = match kind.as_category() {
        Category::Stateless(Stateless::Filter(filter)) => {
            (Vec::new(), vec![("where", Some(&filter.r#where))])
        }
        Category::Stateless(Stateless::Map(map)) => (list_named("set", &map.set), Vec::new()),
        Category::Stateful(Stateful::Aggregate(aggregate)) => {
            (list_named("compute", &aggregate.compute), Vec::new())
        }
        Category::Stateful(Stateful::Match(settings)) => {
            let steps = settings.steps.iter().enumerate();
            return steps.map(|(i, step)| (format!("steps[{i}].where"), &step.r#where)).collect();
        }
        Category::Stateful(Stateful::Dedupe(_)) => return Vec::new(),
        Category::Stateless(Stateless::Lookup(lookup)) => (
            list_named("postgres.key", lookup.postgres.iter().flat_map(|postgres| &postgres.key)),
            vec![("redis.key", lookup.redis.as_ref().map(|redis| &redis.key))],
        ),
        Category::Sink(Sink::Redis(sink)) => (
            list_named("fields", sink.fields.iter().flatten()),
            vec![
                ("key", Some(&sink.key)),
                ("value", sink.value.as_ref()),
                ("score", sink.score.as_ref()),
            ],
        ),
        Category::Sink(Sink::Kafka(sink)) => (
            list_named("headers", &sink.headers),
            vec![("key", sink.key.as_ref()), ("value", sink.value.as_ref())],
        ),
        Category::Sink(Sink::Hbase(sink)) => {
            (list_named("columns", &sink.columns), vec![("rowKey", Some(&sink.row_key))])
        }
        Category::Sink(Sink::Postgres(sink)) => {
            (list_named("columns", sink.columns.iter().flatten()), Vec::new())
        }
        Category::Sink(Sink::File(sink)) => {
            (list_named("partitionBy", &sink.partition_by), Vec::new())
        }
        Category::Sink(Sink::Http(sink)) => (Vec::new(), vec![("body", sink.body.as_ref())]),
        Category::Sink(Sink::Reply(reply)) => (Vec::new(), vec![("value", reply.value.as_ref())]),
        Category::Stateless(Stateless::Parse(_) | Stateless::Split(_))
        | Category::Stateful(Stateful::Top(_) | Stateful::MergeTop | Stateful::Join(..))
        | Category::Sink(Sink::Custom(_) | Sink::Print | Sink::Discard)
        | Category::Source(..)
        | Category::UserCode(_) => return Vec::new(),
    };
    single
        .into_iter()
        .filter_map(|(key, source)| Some((key.into(), source?)))
        .chain(named)
        .collect()
}
