//! A `lookup` whose server is replaced by the content that a test states.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail, ensure};
use gale_spi::{Instance, TaskContext, async_trait};
use gale_topology::spec::Lookup;
use gale_tuple::json::ObjectReader;
use gale_tuple::{Tuple, Writer};
use serde_json::{Value, json};

use super::{LookupResult, LookupSource, create_bolt};
use crate::values::{NamedExpression, to_plain_bytes};

/// The encoded values by the parts of their key. Those are compared as text, as both servers convert them.
struct Fixture(HashMap<Vec<Vec<u8>>, Vec<u8>>);

/// Creates one task of a `lookup`. `content` is a map of keys for Redis, or a list of rows for PostgreSQL.
pub fn create_fixture_lookup(
    context: TaskContext<'_>,
    settings: &Lookup,
    content: &Value,
) -> Result<Instance> {
    let mut fixture = Fixture(HashMap::new());
    match (&settings.redis, &settings.postgres, content) {
        (Some(redis), _, Value::Object(values)) => {
            for (key, value) in values {
                fixture.insert_value(&[&json!(key)], value)?;
            }
            create_bolt(context, settings, fixture, |input| {
                Ok(vec![NamedExpression::compile("key", &redis.key, input)?])
            })
        }
        (_, Some(postgres), Value::Array(rows)) => {
            for row in rows {
                let get_column =
                    |name| row.get(name).with_context(|| format!("{row} lacks `{name}`"));
                let key: Vec<_> = postgres.key.keys().map(get_column).collect::<Result<_>>()?;
                fixture.insert_value(&key, row)?;
            }
            create_bolt(context, settings, fixture, |input| {
                NamedExpression::compile_all(&postgres.key, input)
            })
        }
        _ => bail!("a fixture must be a map of keys for Redis, or a list of rows for PostgreSQL"),
    }
}

impl Fixture {
    fn insert_value(&mut self, key: &[&Value], value: &Value) -> Result<()> {
        let parts = key.iter().map(|part| encode_json(part)).collect::<Result<Vec<_>>>()?.concat();
        let previous = self.0.insert(format_key(Tuple::new(&parts)), encode_json(value)?);
        ensure!(previous.is_none(), "the fixture has two rows with the key {}", json!(key));
        Ok(())
    }
}

fn encode_json(value: &Value) -> Result<Vec<u8>> {
    let mut encoded = Vec::new();
    let record = json!({"value": value}).to_string();
    ObjectReader::new(&["value".into()], &[])
        .read(record.as_bytes(), &mut Writer::new(&mut encoded))?;
    Ok(encoded)
}

fn format_key(key: Tuple<'_>) -> Vec<Vec<u8>> {
    key.values().map(|part| to_plain_bytes(part).into_owned()).collect()
}

#[async_trait]
impl LookupSource for Fixture {
    async fn fetch_values(&mut self, keys: &[Tuple<'_>]) -> Result<Vec<LookupResult>> {
        let find_value =
            |key: &Tuple<'_>| self.0.get(&format_key(*key)).cloned().unwrap_or_default();
        Ok(keys.iter().map(find_value).map(Ok).collect())
    }
}
