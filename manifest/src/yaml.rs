//! Parses YAML as `kubectl` does: version 1.1, with a few deviations.

use std::borrow::Cow;
use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

use super::MAX_MANIFEST_SIZE;

/// Maps and lists nest at most this deep, the document itself included.
const MAX_DEPTH: usize = 128;

/// The nodes of a file, of which the first is the list of its documents. An alias only refers to
/// the index of its anchor, so it is not expanded until it is read.
#[derive(Debug)]
pub(super) struct Yaml<'text>(Vec<Node<'text>>);

#[derive(Debug)]
struct Node<'text> {
    line: usize,
    kind: NodeKind<'text>,
    /// The indexes of the child nodes. For a map, keys and values alternate.
    children: Vec<usize>,
}

#[derive(Debug)]
enum NodeKind<'text> {
    /// An unquoted scalar, whose type is inferred from its text.
    Plain(Cow<'text, str>),
    Text(Cow<'text, str>),
    /// A scalar with a custom tag, which is most likely an expression that starts with `!`.
    Tagged,
    List,
    Map,
}

impl<'text> Yaml<'text> {
    pub fn parse(text: &'text str) -> Result<Self, String> {
        let mut nodes = vec![Node { line: 1, kind: NodeKind::List, children: Vec::new() }];
        let mut open_nodes: Vec<usize> = Vec::new();
        let mut anchors: HashMap<usize, usize> = HashMap::new();
        let options = granit_parser::options! { emit_comments: false };
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.map_err(|error| {
                let line = error.marker().line();
                let column = error.marker().col() + 1;
                format!(
                    "the text is not valid YAML: {} at line {line} column {column}",
                    error.info()
                )
            })?;
            let parent = open_nodes.last().copied().unwrap_or(0);
            let index = nodes.len();
            anchors.extend(event.anchor_id().map(|anchor| (anchor, index)));
            let kind = match event {
                Event::Scalar(text, style, _, tag) => {
                    match tag.as_ref().map(|tag| tag.core_suffix()) {
                        None if style == ScalarStyle::Plain => NodeKind::Plain(text),
                        None | Some(Some("str")) => NodeKind::Text(text),
                        Some(Some(_)) => NodeKind::Plain(text),
                        Some(None) => NodeKind::Tagged,
                    }
                }
                Event::SequenceStart(..) => NodeKind::List,
                Event::MappingStart(..) => NodeKind::Map,
                Event::SequenceEnd | Event::MappingEnd => {
                    open_nodes.pop();
                    continue;
                }
                Event::Alias(anchor) => {
                    nodes[parent].children.extend(anchors.get(&anchor).copied());
                    continue;
                }
                _ => continue,
            };
            if matches!(kind, NodeKind::List | NodeKind::Map) {
                open_nodes.push(index);
            }
            nodes[parent].children.push(index);
            nodes.push(Node { line: span.start.line(), kind, children: Vec::new() });
        }
        Ok(Yaml(nodes))
    }

    pub fn documents(&self) -> &[usize] {
        self.children(0)
    }

    pub fn children(&self, parent: usize) -> &[usize] {
        &self.0[parent].children
    }

    /// Returns the index and the line of the child of `parent` at the key or list index `segment`.
    pub fn find_child(&self, parent: usize, segment: &str) -> Option<(usize, usize)> {
        let Node { kind, children, .. } = &self.0[parent];
        if matches!(kind, NodeKind::List) {
            let item = *children.get(segment.parse::<usize>().ok()?)?;
            return Some((item, self.0[item].line));
        }
        let [key, value] =
            *children.as_chunks::<2>().0.iter().find(|pair| self.0[pair[0]].text() == segment)?;
        Some((value, self.0[key].line))
    }
}

impl Node<'_> {
    fn text(&self) -> &str {
        match &self.kind {
            NodeKind::Plain(text) | NodeKind::Text(text) => text,
            NodeKind::Tagged | NodeKind::List | NodeKind::Map => "",
        }
    }
}

/// Converts nodes to JSON values.
pub(super) struct Reader<'y> {
    nodes: &'y [Node<'y>],
    /// Whether `kubectl` reads this text. If not, `yes` is a string, and `<<` may be at any
    /// position.
    is_manifest: bool,
    /// The number of bytes by which the expanded values may still grow.
    remaining_bytes: usize,
    /// The first construct that `kubectl` would misinterpret. It is not an error yet, since it may
    /// be in a document of another kind.
    pub ambiguity: Option<String>,
}

impl<'y> Reader<'y> {
    pub fn new(yaml: &'y Yaml<'y>, is_manifest: bool) -> Self {
        Reader { nodes: &yaml.0, is_manifest, remaining_bytes: MAX_MANIFEST_SIZE, ambiguity: None }
    }

    /// Converts the node at `index`, which is nested in `depth` maps and lists.
    pub fn read_value(&mut self, index: usize, depth: usize) -> Result<Value, String> {
        let nodes = self.nodes;
        let node = &nodes[index];
        self.remaining_bytes =
            self.remaining_bytes.checked_sub(1 + node.text().len()).ok_or_else(|| {
                format!(
                    "with its aliases expanded, the YAML is larger than {MAX_MANIFEST_SIZE} bytes"
                )
            })?;
        match &node.kind {
            NodeKind::Plain(_) => Ok(parse_plain_scalar(node.text(), self.is_manifest)),
            NodeKind::Text(_) => Ok(node.text().into()),
            NodeKind::Tagged => {
                self.record_ambiguity(
                    node,
                    "YAML takes a `!` at the start for a tag; quote the value",
                );
                Ok(Value::Null)
            }
            _ if depth == MAX_DEPTH => {
                Err(format!("line {}: the YAML nests over {MAX_DEPTH} deep", node.line))
            }
            NodeKind::List => {
                let items = node.children.iter().map(|&item| self.read_value(item, depth + 1));
                items.collect::<Result<Vec<_>, _>>().map(Value::Array)
            }
            NodeKind::Map => self.read_map(&node.children, depth + 1).map(Value::Object),
        }
    }

    fn read_map(&mut self, children: &[usize], depth: usize) -> Result<Map<String, Value>, String> {
        let nodes = self.nodes;
        let mut explicit_entries = Map::new();
        let mut merged = Map::new();
        for &[key, value] in children.as_chunks::<2>().0 {
            let node = &nodes[key];
            let parsed_key = self.read_value(key, depth)?;
            let value = self.read_value(value, depth)?;
            let name = node.text();
            match &node.kind {
                NodeKind::Plain(_) if name == "<<" => {
                    merged.extend(self.resolve_merge_key(node, value, &explicit_entries)?);
                    continue;
                }
                NodeKind::List | NodeKind::Map => {
                    self.record_ambiguity(
                        node,
                        "a key must be a string; quote a value that starts with `{{`",
                    );
                }
                NodeKind::Plain(_) if !parsed_key.is_string() => {
                    let key_text = parsed_key.to_string();
                    if key_text != name || parsed_key.is_null() {
                        let message =
                            format!("YAML reads the key `{name}` as {key_text}; quote it");
                        self.record_ambiguity(node, &message);
                    }
                }
                _ => {}
            }
            if explicit_entries.insert(name.to_string(), value).is_some() {
                self.record_ambiguity(node, &format!("the key `{name}` is given twice"));
            }
        }
        merged.extend(explicit_entries);
        Ok(merged)
    }

    /// Returns the entries that a `<<` key merges. `explicit_entries` are those that precede it.
    fn resolve_merge_key(
        &mut self,
        key: &Node<'_>,
        value: Value,
        explicit_entries: &Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let sources = if let Value::Array(sources) = value { sources } else { vec![value] };
        let mut merged = Map::new();
        for source in sources.into_iter().rev() {
            let Value::Object(entries) = source else {
                return Err(format!("line {}: `<<` takes a map, or a list of maps", key.line));
            };
            merged.extend(entries);
        }
        let conflict = merged
            .keys()
            .find(|&name| explicit_entries.get(name).is_some_and(|value| *value != merged[name]));
        if let Some(name) = conflict.filter(|_| self.is_manifest) {
            let message =
                format!("kubectl lets this `<<` replace the `{name}` before it; put it first");
            self.record_ambiguity(key, &message);
        }
        Ok(merged)
    }

    fn record_ambiguity(&mut self, node: &Node<'_>, message: &str) {
        self.ambiguity.get_or_insert_with(|| format!("line {}: {message}", node.line));
    }
}

fn parse_plain_scalar(text: &str, is_manifest: bool) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if is_manifest => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if is_manifest => Value::Bool(false),
        _ => parse_number(text).unwrap_or_else(|| text.into()),
    }
}

/// Parses a number. `1_000` and `1e3` are integers, and `010` is octal.
fn parse_number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let normalized = text.replace('_', "").to_ascii_lowercase();
    let (sign, digits) = normalized.split_at(usize::from(normalized.starts_with(['+', '-'])));
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ if digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    let integer_text = format!("{sign}{digits}");
    let signed = i64::from_str_radix(&integer_text, radix).ok().map(Value::from);
    signed.or(u64::from_str_radix(&integer_text, radix).ok().map(Value::from)).or_else(|| {
        let double = normalized.parse::<f64>().ok().filter(|double| double.is_finite())?;
        let is_integer = double.fract() == 0.0 && double.abs() < i64::MAX as f64;
        Some(if is_integer { Value::from(double as i64) } else { Value::from(double) })
    })
}

/// Serializes `value` as YAML that `kubectl` reads back unchanged. `serde_yaml` writes version 1.2,
/// so strings such as `n` need additional quotes.
pub fn to_yaml(value: &Value) -> String {
    let text = serde_yaml::to_string(value).unwrap_or_default();
    let mut quoted = String::new();
    let mut copied = 0;
    for (event, span) in Parser::new_from_str(&text).map_while(Result::ok) {
        if let Event::Scalar(scalar, ScalarStyle::Plain, ..) = event
            && let Some(start) = span.start.byte_offset()
            && !parse_plain_scalar(&scalar, true).is_string()
            && serde_yaml::from_str::<serde_yaml::Value>(&scalar)
                .is_ok_and(|parsed| parsed.is_string())
        {
            quoted.push_str(&format!("{}'{scalar}'", &text[copied..start]));
            copied = start + scalar.len();
        }
    }
    quoted + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_value(text: &str) -> Result<Value, String> {
        let yaml = Yaml::parse(text)?;
        let mut reader = Reader::new(&yaml, true);
        let value = reader.read_value(yaml.documents()[0], 0)?;
        reader.ambiguity.map_or(Ok(value), Err)
    }

    /// The values are those that kubectl 1.32 gives.
    #[test]
    fn values_are_parsed_as_kubectl_parses_them() {
        for (text, value) in [
            ("[y, Off, yEs, 'n', !!str y, ~]", json!([true, false, "yEs", "n", "y", null])),
            ("[010, 08, 1_000, 0X1F, -0b11, +1, 0]", json!([8, 8, 1000, 31, -3, 1, 0])),
            ("[1e3, 1.0, 2.50, .5, 010.5]", json!([1000, 1, 2.5, 0.5, 10.5])),
            ("[_1, 1e400, 2017-08-22, 10s]", json!(["_1", "1e400", "2017-08-22", "10s"])),
            ("{1: a, true: b, 'n': c}", json!({"1": "a", "true": "b", "n": "c"})),
            ("a: |\n  text", json!({"a": "text\n"})),
            (
                "[&a {p: 1, q: 1}, &b {<<: *a, q: 2}, {<<: [*b, *a]}]",
                json!([{"p": 1, "q": 1}, {"p": 1, "q": 2}, {"p": 1, "q": 2}]),
            ),
        ] {
            assert_eq!(parse_value(text), Ok(value), "{text}");
        }
    }

    #[test]
    fn written_yaml_round_trips() {
        let value = json!({"热": ["y", "1_000", "010", "true", true, 2.5, null], "n": "off"});
        assert_eq!(parse_value(&to_yaml(&value)), Ok(value));
    }

    #[test]
    fn ambiguous_yaml_is_rejected() {
        for (text, expected) in [
            ("a: 1\nn: 2", "line 2: YAML reads the key `n` as false; quote it"),
            ("{a: 1, a: 2}", "`a` is given twice"),
            ("[&a {p: 1}, {p: 2, <<: *a}]", "put it first"),
            ("where: ! done", "quote the value"),
            ("&a [*a]", "nests over 128 deep"),
        ] {
            assert!(parse_value(text).is_err_and(|message| message.contains(expected)), "{text}");
        }
    }
}
