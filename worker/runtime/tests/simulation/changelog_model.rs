//! Random graphs of bolts over updating streams, and the table that each stream must end with.
//!
//! To cover another bolt, write a function that calls [`ModelGraph::add_bolt`] with its settings and its
//! brute-force result, and add that to [`STEPS`].

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Map, Value, json};

const EVENT_COUNT: i64 = 240;
/// The spouts run for four simulated seconds, during which faults are injected.
const EVENT_RATE: i64 = 60;

/// Each adds one or more bolts that read the given stream.
const STEPS: &[fn(&mut ModelGraph, Table)] = &[
    |graph, input| graph.publish_with(add_filter, input),
    |graph, input| graph.publish_with(add_map, input),
    |graph, input| graph.publish_with(add_key_rename, input),
    |graph, input| graph.publish_with(add_indexed_split, input),
    |graph, input| graph.publish_with(add_grouped_top, input),
    |graph, input| graph.publish_with(add_join, input),
    |graph, input| graph.publish_with(add_aggregate, input),
    |graph, input| graph.publish_with(add_aggregate, input),
    |graph, input| {
        let projected = add_failing_projection(graph, input);
        graph.publish_with(add_aggregate, projected);
    },
    |graph, input| {
        let items = add_split(graph, input, None);
        graph.publish_with(add_aggregate, items);
    },
];

/// The final rows of one component's stream.
#[derive(Clone)]
pub struct Table {
    pub component: String,
    pub key: Vec<String>,
    /// The fields that always have an integer of at least 0, which later bolts may read.
    pub integer_fields: Vec<String>,
    pub rows: Vec<Value>,
}

pub struct ModelGraph {
    pub rng: Rng,
    pub spouts: Map<String, Value>,
    pub bolts: Map<String, Value>,
    /// The streams that any bolt may read. Each also has a sink, named by [`format_sink_name`].
    pub tables: Vec<Table>,
}

pub fn format_sink_name(table: &Table) -> String {
    format!("{}-sink", table.component)
}

/// Returns the values of `fields` in `row`, as JSON text.
pub fn format_key(row: &Value, fields: &[String]) -> String {
    Value::from_iter(fields.iter().map(|field| row[field].clone())).to_string()
}

fn get_integer(row: &Value, field: &str) -> i64 {
    row[field].as_i64().unwrap()
}

fn to_strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

impl ModelGraph {
    pub fn generate(seed: u64) -> Self {
        let (spouts, bolts, tables) = Default::default();
        let mut graph = ModelGraph { rng: Rng::with_seed(seed), spouts, bolts, tables };
        let source = if graph.rng.bool() { add_change_events } else { add_running_totals };
        let table = source(&mut graph);
        graph.publish(table);
        for _ in 0..graph.rng.usize(3..7) {
            // Reading a recent stream makes long paths.
            let index = graph.rng.usize(graph.tables.len().saturating_sub(2)..graph.tables.len());
            let (step, input) =
                (STEPS[graph.rng.usize(..STEPS.len())], graph.tables[index].clone());
            step(&mut graph, input);
        }
        graph
    }

    /// Adds a bolt that reads `input`, unless `settings` has its own `inputs`. Returns its name.
    pub fn add_bolt(&mut self, input: &str, mut settings: Value) -> String {
        let name = format!("bolt{}", self.bolts.len());
        settings.as_object_mut().unwrap().entry("inputs").or_insert(json!([{"from": input}]));
        self.bolts.insert(name.clone(), settings);
        name
    }

    /// Adds a sink for `table`, and makes it available as an input.
    pub fn publish(&mut self, table: Table) {
        let input = json!({"from": table.component, "deletes": "field"});
        self.bolts
            .insert(format_sink_name(&table), json!({"inputs": [input], "file": {"path": "-"}}));
        self.tables.push(table);
    }

    fn publish_with(&mut self, add: fn(&mut ModelGraph, Table) -> Table, input: Table) {
        let table = add(self, input);
        self.publish(table);
    }

    pub fn choose_field(&mut self, table: &Table) -> String {
        self.rng.choice(&table.integer_fields).unwrap().clone()
    }

    fn create_field_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.bolts.len())
    }
}

/// Adds a spout with Debezium events that insert, update, delete and change the keys of rows.
fn add_change_events(graph: &mut ModelGraph) -> Table {
    let (rng, mut rows) = (&mut graph.rng, BTreeMap::new());
    let mut create_event = |_| {
        let id = rng.i64(0..25);
        let before = rows.remove(&id);
        let new_id = Some(rng.i64(0..25)).filter(|id| rng.u8(..5) == 0 && !rows.contains_key(id));
        let after =
            json!({"id": new_id.unwrap_or(id), "group": rng.i64(0..6), "value": rng.i64(0..50)});
        let operation = match before {
            Some(_) if rng.u8(..3) == 0 => return json!({"op": "d", "before": before}).to_string(),
            Some(_) => "u",
            None => "c",
        };
        rows.insert(get_integer(&after, "id"), after.clone());
        json!({"op": operation, "before": before, "after": after}).to_string()
    };
    let records: Vec<_> = (0..EVENT_COUNT).map(&mut create_event).collect();
    let integer_fields = to_strings(&["id", "group", "value"]);
    let changelog = json!({"format": "debezium", "key": ["id"]});
    let spout = json!({
        "generate": {"count": EVENT_COUNT, "rate": EVENT_RATE, "records": records},
        "decode": {"format": "json", "fields": integer_fields, "changelog": changelog},
    });
    graph.spouts.insert("events".into(), spout);
    let rows = rows.into_values().collect();
    Table { component: "events".into(), key: to_strings(&["id"]), integer_fields, rows }
}

/// Adds an aggregate of an append-only stream.
fn add_running_totals(graph: &mut ModelGraph) -> Table {
    let spout = json!({"generate": {"count": EVENT_COUNT, "rate": EVENT_RATE}});
    graph.spouts.insert("numbers".into(), spout);
    let labels =
        graph.add_bolt("numbers", json!({"map": {"set": {"a": "seq % 7", "b": "seq % 3"}}}));
    let aggregate = json!({"by": ["a", "b"], "compute": {"total": "sum(seq % 10)"}});
    let compute_row = |remainder: i64| {
        let total: i64 = (remainder..EVENT_COUNT).step_by(21).map(|seq| seq % 10).sum();
        json!({"a": remainder % 7, "b": remainder % 3, "total": total})
    };
    Table {
        component: graph.add_bolt(&labels, json!({"aggregate": aggregate})),
        key: to_strings(&["a", "b"]),
        integer_fields: to_strings(&["a", "b", "total"]),
        rows: (0..21).map(compute_row).collect(),
    }
}

fn add_filter(graph: &mut ModelGraph, mut table: Table) -> Table {
    let (field, divisor) = (graph.choose_field(&table), graph.rng.i64(2..5));
    let settings = json!({"filter": {"where": format!("{field} % {divisor} != 1")}});
    table.rows.retain(|row| get_integer(row, &field) % divisor != 1);
    Table { component: graph.add_bolt(&table.component, settings), ..table }
}

fn add_map(graph: &mut ModelGraph, mut table: Table) -> Table {
    let [left, right] = [0; 2].map(|_| graph.choose_field(&table));
    let (name, divisor) = (graph.create_field_name("mapped"), graph.rng.i64(2..9));
    let settings = json!({"map": {"set": {&name: format!("({left} + {right}) % {divisor}")}}});
    for row in &mut table.rows {
        row[&name] = ((get_integer(row, &left) + get_integer(row, &right)) % divisor).into();
    }
    table.integer_fields.push(name);
    Table { component: graph.add_bolt(&table.component, settings), ..table }
}

/// Adds a `map` that renames each field of the key, and drops all other fields but one.
fn add_key_rename(graph: &mut ModelGraph, table: Table) -> Table {
    let sources: Vec<_> = table.key.iter().cloned().chain([graph.choose_field(&table)]).collect();
    let prefix = graph.create_field_name("copy");
    let names: Vec<_> = (0..sources.len()).map(|index| format!("{prefix}_{index}")).collect();
    let pairs = || names.iter().zip(&sources);
    let settings = json!({"map": {"keep": [], "set": BTreeMap::from_iter(pairs())}});
    let copy_row =
        |row: &Value| Value::from_iter(pairs().map(|(name, source)| (name, row[source].clone())));
    Table {
        component: graph.add_bolt(&table.component, settings),
        key: names[..table.key.len()].to_vec(),
        rows: table.rows.iter().map(copy_row).collect(),
        integer_fields: names,
    }
}

/// Adds a `map` that drops the key, and fails on some values. Only an aggregate may read it.
fn add_failing_projection(graph: &mut ModelGraph, mut table: Table) -> Table {
    let [left, right] = [0; 2].map(|_| graph.choose_field(&table));
    let set = json!({"x": format!("{left} % 4"), "z": format!("{right} % (({right} + 1) % 5)")});
    table.rows.retain(|row| get_integer(row, &right) % 5 != 4);
    for row in &mut table.rows {
        let value = get_integer(row, &right);
        // The model keeps the hidden key, which orders a `list`.
        row["hidden"] = json!(read_sort_key(row, &table.key));
        row["x"] = (get_integer(row, &left) % 4).into();
        row["z"] = (value % ((value + 1) % 5)).into();
    }
    Table {
        component: graph.add_bolt(&table.component, json!({"map": {"keep": [], "set": set}})),
        key: to_strings(&["hidden"]),
        integer_fields: to_strings(&["x", "z"]),
        rows: table.rows,
    }
}

fn add_indexed_split(graph: &mut ModelGraph, table: Table) -> Table {
    let index = graph.create_field_name("index");
    add_split(graph, table, Some(index))
}

/// Splits a list of up to three items, two of which are equal. Without `index`, only an aggregate may read it.
fn add_split(graph: &mut ModelGraph, mut table: Table, index: Option<String>) -> Table {
    let [left, right] = [0; 2].map(|_| graph.choose_field(&table));
    let item = graph.create_field_name("item");
    let list = format!("[{left}, {right}, {left}].filter(each, each % 3 != 0)");
    let lists = graph.add_bolt(&table.component, json!({"map": {"set": {"list": list}}}));
    let split = json!({"field": "list", "into": item, "mode": "items", "index": index});
    let index_field = index.clone().unwrap_or("hidden".into());
    let mut rows = Vec::new();
    for row in &table.rows {
        let items = [&left, &right, &left].map(|field| get_integer(row, field));
        for (position, value) in items.into_iter().filter(|value| value % 3 != 0).enumerate() {
            let mut row = row.clone();
            (row[&item], row[&index_field]) = (value.into(), position.into());
            rows.push(row);
        }
    }
    table.key.push(index_field);
    table.integer_fields.extend([item].into_iter().chain(index));
    Table { component: graph.add_bolt(&lists, json!({"split": split})), rows, ..table }
}

fn read_sort_key(row: &Value, key: &[String]) -> Vec<i64> {
    let values = key.iter().flat_map(|field| match &row[field] {
        Value::Array(values) => values.clone(),
        value => vec![value.clone()],
    });
    values.map(|value| value.as_i64().unwrap()).collect()
}

fn add_aggregate(graph: &mut ModelGraph, mut table: Table) -> Table {
    let by: BTreeSet<_> = (0..graph.rng.usize(0..3)).map(|_| graph.choose_field(&table)).collect();
    let (by, field) = (Vec::from_iter(by), graph.choose_field(&table));
    let functions = ["count", "sum", "min", "max", "countDistinct", "minBy", "avg", "list"];
    let names = functions.map(|function| graph.create_field_name(function));
    let calls = functions.map(|function| match function {
        "count" => "count()".into(),
        "minBy" => format!("minBy({field}, -{field})"),
        "avg" => format!("avg(double({field}) * 0.25)"),
        _ => format!("{function}({field})"),
    });
    let every = graph.rng.bool().then_some("150ms");
    let compute = BTreeMap::from_iter(names.iter().zip(calls));
    let settings = json!({"aggregate": {"by": by, "compute": compute, "every": every}});

    table.rows.sort_by_key(|row| read_sort_key(row, &table.key));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    table.rows.iter().for_each(|row| groups.entry(format_key(row, &by)).or_default().push(row));
    let compute_row = |rows: Vec<&Value>| {
        let values: Vec<_> = rows.iter().map(|row| get_integer(row, &field)).collect();
        let sum: i64 = values.iter().sum();
        let results = [
            json!(values.len()),
            json!(sum),
            json!(values.iter().min()),
            json!(values.iter().max()),
            json!(BTreeSet::from_iter(&values).len()),
            json!(values.iter().max()),
            json!(sum as f64 * 0.25 / values.len() as f64),
            json!(values),
        ];
        let key = by.iter().map(|field| (field, rows[0][field].clone()));
        Value::from_iter(key.chain(names.iter().zip(results)))
    };
    Table {
        component: graph.add_bolt(&table.component, settings),
        rows: groups.into_values().map(compute_row).collect(),
        integer_fields: [&by[..], &names[..6]].concat(),
        key: by,
    }
}

fn add_grouped_top(graph: &mut ModelGraph, mut table: Table) -> Table {
    let [group, score] = [0; 2].map(|_| graph.choose_field(&table));
    let top = graph
        .add_bolt(&table.component, json!({"top": {"by": [group], "limit": 2, "orderBy": score}}));
    table.rows.sort_by_key(|row| (-get_integer(row, &score), read_sort_key(row, &table.key)));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    table.rows.iter().for_each(|row| groups.entry(get_integer(row, &group)).or_default().push(row));
    let rows =
        groups.iter().map(|(key, rows)| json!({&group: key, "ranking": rows[..rows.len().min(2)]}));
    let rows = rows.collect();
    Table { component: top, key: vec![group.clone()], integer_fields: vec![group], rows }
}

/// Joins `left` with the table of the source.
fn add_join(graph: &mut ModelGraph, left: Table) -> Table {
    let sides = [("left", left), ("right", graph.tables[0].clone())]
        .map(|(name, table)| (graph.create_field_name(name), graph.choose_field(&table), table));
    let inputs = (sides.iter())
        .map(|(name, field, table)| json!({"from": table.component, "as": name, "key": [field]}));
    let component = graph.add_bolt("", json!({"inputs": Value::from_iter(inputs), "join": {}}));
    let [(left_name, left_field, left), (right_name, right_field, right)] = &sides;
    // Each field of the output's key is a field of one side.
    let mut key_sources = vec![(left_name, left_field)];
    for (name, join_field, table) in &sides {
        key_sources.extend(
            table.key.iter().filter(|field| *field != join_field).map(|field| (name, field)),
        );
    }
    let key: Vec<_> = key_sources.iter().map(|(name, field)| format!("{name}_{field}")).collect();
    let mut rows = Vec::new();
    for left_row in &left.rows {
        for right_row in right.rows.iter().filter(|row| row[right_field] == left_row[left_field]) {
            let mut row = json!({left_name: left_row, right_name: right_row});
            for (key_field, (name, field)) in key.iter().zip(&key_sources) {
                row[key_field] = row[name][field].clone();
            }
            rows.push(row);
        }
    }
    Table { component, integer_fields: key.clone(), key, rows }
}
