//! Infers the types of the fields whose type is the same in every tuple, apart from null.

use std::collections::BTreeMap;

use gale_expression::{Call, Expression};
use gale_tuple::{Tuple, Value, Writer};

use super::{Component, DELETED_FIELD, Graph, WINDOW_FIELDS};
use crate::spec::{Decode, FieldType, Format, Kind, SplitMode};

/// The CEL name of the type of each field that has a static one.
pub(crate) type StaticTypes = BTreeMap<String, &'static str>;

/// The types that have a CEL conversion function of the same name.
const CONVERSIONS: [&str; 9] =
    ["int", "uint", "double", "decimal", "string", "bytes", "bool", "timestamp", "duration"];

impl Graph {
    /// Returns the static types of the first stream of each component.
    pub(crate) fn infer_static_types(&self) -> Vec<StaticTypes> {
        let mut types: Vec<StaticTypes> = Vec::new();
        for component in &self.components {
            let inputs = component.inputs.iter().map(|edge| {
                let mut input = types[edge.from].clone();
                input.retain(|_, _| edge.stream == 0);
                input.extend(edge.view.as_ref().map(|_| (DELETED_FIELD.into(), "bool")));
                input
            });
            let input = inputs.reduce(|mut common, other| {
                common.retain(|field, name| other.get(field) == Some(name));
                common
            });
            let input = input.unwrap_or_default();
            let infer = |field: &String| {
                let name = match self.get_declared_decode(component) {
                    Some(decode) => infer_source_field(component, decode, field),
                    None => infer_bolt_field(component, field, &input),
                };
                Some((field.clone(), name?))
            };
            types.push(component.streams[0].fields.iter().filter_map(infer).collect());
        }
        types
    }

    /// Returns the `decode` settings of a built-in spout as its manifest states them. With
    /// `changelog`, the settings in its [`Kind`] are those for the change events.
    pub fn get_declared_decode<'g>(&'g self, spout: &'g Component) -> Option<&'g Decode> {
        let settings = spout.kind.decode()?;
        self.spec.spouts.get(&spout.name).and_then(|spout| spout.decode.as_ref()).or(Some(settings))
    }
}

fn infer_source_field(spout: &Component, decode: &Decode, field: &String) -> Option<&'static str> {
    match &spout.kind {
        Kind::Generate(generate, _) if generate.records.is_none() => Some("int"),
        _ if decode.get_output_fields().contains(field) => infer_decoded_field(decode, field),
        _ => None,
    }
}

fn infer_decoded_field(decode: &Decode, field: &String) -> Option<&'static str> {
    match (decode.types.get(field), decode.format) {
        (Some(FieldType::Int), _) => Some("int"),
        (Some(FieldType::Double), _) => Some("double"),
        (Some(FieldType::Decimal), _) => Some("decimal"),
        (Some(FieldType::Bool), _) => Some("bool"),
        (Some(FieldType::String), _) | (None, Format::Lines | Format::Csv | Format::Regex) => {
            Some("string")
        }
        (None, format) => (format == Format::Bytes).then_some("bytes"),
    }
}

fn infer_bolt_field(bolt: &Component, field: &String, input: &StaticTypes) -> Option<&'static str> {
    let copied = input.get(field).copied();
    // A key is an `int` whenever one equals it.
    let key_type = copied.filter(|name| !["double", "decimal", "uint"].contains(name));
    match &bolt.kind {
        Kind::Parse(parse) if parse.decode.get_output_fields().contains(field) => {
            infer_decoded_field(&parse.decode, field)
        }
        Kind::Map(map) if map.set.contains_key(field) => infer_expression(&map.set[field], input),
        Kind::Split(split) if split.index.as_ref() == Some(field) => Some("int"),
        Kind::Split(split) if split.into == *field => {
            (split.mode != SplitMode::Items).then_some("string")
        }
        Kind::Lookup(lookup) if lookup.into == *field => None,
        Kind::Parse(_) | Kind::Filter(_) | Kind::Map(_) | Kind::Split(_) | Kind::Lookup(_) => {
            copied
        }
        kind if kind.is_user_code() => None,
        Kind::Aggregate(aggregate) if aggregate.by.contains(field) => key_type,
        Kind::Aggregate(aggregate) if aggregate.compute.contains_key(field) => {
            infer_result(&aggregate.compute[field], input)
        }
        _ if WINDOW_FIELDS.contains(&field.as_str()) && bolt.streams[0].is_windowed => {
            Some("timestamp")
        }
        Kind::Aggregate(_) => (field == "final").then_some("bool"),
        Kind::Top(_) | Kind::MergeTop if field == "ranking" => Some("list"),
        Kind::Top(_) | Kind::MergeTop => key_type,
        Kind::Join(_, sides) => {
            sides.iter().any(|side| side.r#as.as_ref() == Some(field)).then_some("map")
        }
        _ => None,
    }
}

fn infer_result(source: &str, input: &StaticTypes) -> Option<&'static str> {
    let call = Call::parse(source).ok()??;
    let arguments = call.compile_arguments(&Vec::from_iter(input.keys().cloned()));
    let argument = (arguments.ok().and_then(|arguments| arguments.into_iter().next()))
        .filter(|_| !source.contains('?'))
        .and_then(|argument| evaluate_type(argument, input));
    match (call.function.as_str(), argument) {
        ("count" | "countDistinct" | "approxDistinct", _) => Some("int"),
        ("list", _) => Some("list"),
        ("avg", Some("int" | "uint")) | ("stddev" | "approxPercentile", _) => Some("double"),
        _ => argument,
    }
}

fn infer_expression(source: &str, input: &StaticTypes) -> Option<&'static str> {
    if let Ok(Some(call)) = Call::parse(source)
        && let Some(name) = CONVERSIONS.into_iter().find(|name| *name == call.function)
    {
        return Some(name);
    }
    // It does not compile if it reads a field without a static type.
    let expression = Expression::compile(source, &Vec::from_iter(input.keys().cloned())).ok()?;
    // The branches of a conditional can have different types.
    evaluate_type(expression, input).filter(|_| !source.contains('?'))
}

/// Returns the type of the value of `expression` for one sample of each type in `input`.
fn evaluate_type(mut expression: Expression, input: &StaticTypes) -> Option<&'static str> {
    let mut samples = Vec::new();
    let mut row = Writer::new(&mut samples);
    for &name in input.values() {
        match name {
            "int" => row.value(1),
            "uint" => row.value(Value::Uint(1)),
            "double" => row.value(1.5),
            "decimal" => row.decimal(&1.into()).ok()?,
            "string" => row.value("a"),
            "bytes" => row.value(Value::Bytes(b"a")),
            "bool" => row.value(true),
            "timestamp" => row.value(Value::Time(0)),
            "duration" => row.value(Value::Duration(1)),
            "list" => row.list(|_| {}),
            _ => row.map(|_| {}),
        }
    }
    let value = expression.eval(Tuple::new(&samples)).ok()?;
    (!value.is_null()).then(|| value.type_name())
}
