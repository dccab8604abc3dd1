//! Parses Avro schemas to a graph of types. Names and defaults
//! are not validated, since producers write schemas that break those rules.

use std::collections::HashMap;
use std::ops::Index;

use anyhow::{Context as _, Result, bail};
use gale_tuple::decimal::MAX_DIGITS;
use serde_json::Value as Json;

use crate::scalars::TimeUnit;

/// The index of a type in its [`Schema`].
pub(super) type TypeId = usize;

#[derive(Clone, Debug)]
pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// `bytes`, or a `fixed` of this size.
    Bytes(Option<u64>),
    String,
    /// A date or a timestamp.
    Timestamp(TimeUnit),
    TimeOfDay(TimeUnit),
    /// A decimal in `bytes`, or in a `fixed` of `size`.
    Decimal {
        size: Option<u64>,
        precision: u64,
        scale: i64,
    },
    BigDecimal,
    /// A UUID in a `fixed` of 16 bytes.
    Uuid,
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record {
        name: String,
        fields: Vec<RecordField>,
    },
    /// An `int` or a `long` that the reader's schema promotes to a double.
    PromotedLong,
    /// The default of a field that only the reader's schema has, in Gale's encoding. It has no bytes.
    Constant(Vec<u8>),
    /// A type of the writer that does not resolve to the reader's. Its values can only be skipped.
    Incompatible(TypeId),
}

#[derive(Clone, Debug)]
pub(super) struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub type_id: TypeId,
    pub default: Option<Json>,
    /// Whether the reader's schema lacks the field.
    pub is_dropped: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
}

impl Index<TypeId> for Schema {
    type Output = Type;

    #[inline(always)]
    fn index(&self, id: TypeId) -> &Type {
        &self.types[id]
    }
}

impl Schema {
    /// Parses `text`, which may name the types of `references`. Each of those follows its own references.
    pub fn parse(text: &str, references: &[(String, String)]) -> Result<Self> {
        let mut parser = Parser::default();
        for text in references.iter().map(|(_, text)| text.as_str()).chain([text]) {
            let json = serde_json::from_str(text).context("the Avro schema is not valid JSON")?;
            parser.schema.root = parser.parse_type(&json, "").context("invalid Avro schema")?;
        }
        Ok(parser.schema)
    }

    pub fn add_type(&mut self, new_type: Type) -> TypeId {
        self.types.push(new_type);
        self.types.len() - 1
    }
}

#[derive(Default)]
struct Parser {
    schema: Schema,
    /// The named types, by their full names.
    names: HashMap<String, TypeId>,
}

fn qualify_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').into(),
        false => format!("{namespace}.{name}"),
    }
}

fn list_strings(json: &Json) -> Vec<String> {
    json.as_array().into_iter().flatten().filter_map(Json::as_str).map(String::from).collect()
}

impl Parser {
    /// The recursion is bounded by the JSON parser's limit on nesting.
    fn parse_type(&mut self, json: &Json, namespace: &str) -> Result<TypeId> {
        let kind = match json {
            Json::String(kind) => kind,
            Json::Array(branches) => {
                let ids = branches.iter().map(|branch| self.parse_type(branch, namespace));
                let ids: Vec<_> = ids.collect::<Result<_>>()?;
                if ids.iter().any(|&id| matches!(self.schema[id], Type::Union(_))) {
                    bail!("a union cannot contain a union");
                }
                return Ok(self.schema.add_type(Type::Union(ids)));
            }
            _ => match json
                .get("type")
                .context("a type must be a name, a list, or an object with `type`")?
            {
                Json::String(kind) => kind,
                nested => return self.parse_type(nested, namespace),
            },
        };
        let parsed = match (kind.as_str(), json["logicalType"].as_str().unwrap_or_default()) {
            ("null", _) => Type::Null,
            ("boolean", _) => Type::Boolean,
            ("int", "date") => Type::Timestamp(TimeUnit::Days),
            ("int", "time-millis") => Type::TimeOfDay(TimeUnit::Millis),
            ("int", _) => Type::Int,
            ("long", "time-micros") => Type::TimeOfDay(TimeUnit::Micros),
            ("long", "timestamp-millis" | "local-timestamp-millis") => {
                Type::Timestamp(TimeUnit::Millis)
            }
            ("long", "timestamp-micros" | "local-timestamp-micros") => {
                Type::Timestamp(TimeUnit::Micros)
            }
            ("long", "timestamp-nanos" | "local-timestamp-nanos") => {
                Type::Timestamp(TimeUnit::Nanos)
            }
            ("long", _) => Type::Long,
            ("float", _) => Type::Float,
            ("double", _) => Type::Double,
            ("string", _) => Type::String,
            ("bytes", "big-decimal") => Type::BigDecimal,
            ("bytes", _) => parse_bytes_type(json, None),
            ("array", _) => Type::Array(self.parse_type(&json["items"], namespace)?),
            ("map", _) => Type::Map(self.parse_type(&json["values"], namespace)?),
            ("record" | "error" | "enum" | "fixed", _) => {
                return self.parse_named_type(kind, json, namespace);
            }
            (name, _) => {
                let id = self.names.get(&qualify_name(name, namespace)).or(self.names.get(name));
                return id.copied().with_context(|| format!("unknown type `{name}`"));
            }
        };
        Ok(self.schema.add_type(parsed))
    }

    fn parse_named_type(&mut self, kind: &str, json: &Json, namespace: &str) -> Result<TypeId> {
        let name = json["name"].as_str().with_context(|| format!("a `{kind}` has no `name`"))?;
        let name = qualify_name(name, json["namespace"].as_str().unwrap_or(namespace));
        // The name is defined first, since a record may contain itself.
        let id = self.schema.add_type(Type::Null);
        self.names.insert(name.clone(), id);
        self.schema.types[id] = match kind {
            "enum" => Type::Enum {
                symbols: list_strings(&json["symbols"]),
                default: json["default"].as_str().map(String::from),
            },
            "fixed" => {
                let size =
                    json["size"].as_u64().with_context(|| format!("`{name}` has no `size`"))?;
                parse_bytes_type(json, Some(size))
            }
            _ => Type::Record { fields: self.parse_fields(json, &name)?, name },
        };
        Ok(id)
    }

    fn parse_fields(&mut self, json: &Json, record_name: &str) -> Result<Vec<RecordField>> {
        let namespace = record_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let fields = json["fields"]
            .as_array()
            .with_context(|| format!("`{record_name}` has no `fields`"))?;
        let mut names = std::collections::HashSet::new();
        let mut parsed = Vec::new();
        for field in fields {
            let Some(name) = field["name"].as_str().filter(|name| names.insert(*name)) else {
                bail!("a field of `{record_name}` has no `name`, or the name of another");
            };
            parsed.push(RecordField {
                name: name.into(),
                aliases: list_strings(&field["aliases"]),
                type_id: self
                    .parse_type(&field["type"], namespace)
                    .with_context(|| format!("the field `{name}`"))?,
                default: field.get("default").cloned(),
                is_dropped: false,
            });
        }
        Ok(parsed)
    }
}

/// The specification has a reader ignore a logical type that is unknown or invalid.
fn parse_bytes_type(json: &Json, size: Option<u64>) -> Type {
    let scale = json["scale"].as_u64().unwrap_or(0);
    match (json["logicalType"].as_str(), json["precision"].as_u64()) {
        (Some("decimal"), Some(precision)) if scale <= precision.min(MAX_DIGITS as u64) => {
            Type::Decimal { size, precision, scale: scale as i64 }
        }
        (Some("uuid"), _) if size == Some(16) => Type::Uuid,
        _ => Type::Bytes(size),
    }
}
