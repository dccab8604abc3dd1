//! The `lookup` of rows in a PostgreSQL table.

use anyhow::Result;
use gale_spi::{Bisector, Instance, TaskContext, async_trait};
use gale_topology::spec::{Lookup, PostgresLookup};
use gale_tuple::json::ObjectReader;
use gale_tuple::{Tuple, Writer};
use tokio_postgres::types::Type;

use super::errors::classify_error;
use super::values::{DayZone, encode_rows};
use super::{Session, Table, TableLayout};
use crate::connector::Connector;
use crate::lookup::{LookupResult, LookupSource, create_bolt};
use crate::values::NamedExpression;

pub(crate) struct LookupConnector<'a> {
    pub settings: &'a PostgresLookup,
    pub lookup: &'a Lookup,
}

impl Connector for LookupConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        let source = TableLookup {
            table: Table::new(&self.settings.url, &self.settings.table)?,
            key: self.settings.key.keys().cloned().collect(),
            day_zone: DayZone::find(context),
        };
        create_bolt(context, self.lookup, source, |input| {
            NamedExpression::compile_all(&self.settings.key, input)
        })
    }

    fn validate_settings(&self) -> Result<()> {
        Table::new(&self.settings.url, &self.settings.table).map(drop)
    }
}

struct TableLookup {
    table: Table,
    /// The names of the key columns.
    key: Vec<String>,
    day_zone: Option<DayZone>,
}

#[async_trait]
impl LookupSource for TableLookup {
    async fn fetch_values(&mut self, keys: &[Tuple<'_>]) -> Result<Vec<LookupResult>> {
        let session = self.table.acquire_session().await?;
        let result = query_rows(&session, &self.key, self.day_zone.as_ref(), keys).await;
        self.table.release_session(session, result)
    }
}

async fn query_rows(
    Session { client, layout, .. }: &Session,
    key_columns: &[String],
    day_zone: Option<&DayZone>,
    keys: &[Tuple<'_>],
) -> Result<Vec<LookupResult>> {
    let names: Vec<_> = key_columns.iter().map(String::as_str).collect();
    let query = build_query(layout, &names)?;
    if keys.is_empty() {
        // The query without keys detects a missing permission or equality operator.
        client.query_typed(&query, &[(&"[]", Type::TEXT)]).await?;
    }
    let columns = layout.find_columns(&names)?;
    let mut reader = ObjectReader::new(&["row".into()], &[]);
    let mut results = vec![Ok(Vec::new()); keys.len()];
    let mut bisector = Bisector::new(keys.len());
    while let Some(range) = bisector.next_range() {
        let values = keys[range.clone()].iter().map(Tuple::values);
        let response = match encode_rows(&columns, day_zone, values) {
            Err(reason) => Err(reason),
            Ok(json) => match client.query_typed(&query, &[(&json, Type::TEXT)]).await {
                Ok(rows) => Ok(rows),
                Err(error) => Err(classify_error(error, range.len())?),
            },
        };
        match response {
            Ok(rows) => {
                bisector.record_success(range.len());
                for row in rows {
                    let ordinality = row.get::<_, i64>(0) as usize;
                    results[range.start + ordinality - 1] = decode_row(&mut reader, row.get(1));
                }
            }
            Err(reason) => {
                if bisector.record_failure(range.len()) {
                    results[range.start] = Err(reason);
                    bisector.skip_items(1);
                }
            }
        }
    }
    Ok(results)
}

/// Builds a query for the ordinality of each key that has a match, and for its row as JSON, or null if it
/// has several.
fn build_query(layout: &TableLayout, key_columns: &[&str]) -> Result<String> {
    let conditions = key_columns.iter().enumerate().map(|(index, name)| {
        Ok(format!("found.{} = input_rows.c{index}", layout.find_column(name)?.quoted_name))
    });
    // One join scans a table that has no index once, and not once for each key. The server counts a
    // key's rows, since there may be millions.
    Ok(format!(
        "SELECT input_rows.ordinality, CASE count(*) WHEN 1 THEN min(json_build_object('row', found.*)::text) END
        FROM {} JOIN {} AS found ON {} GROUP BY 1",
        layout.format_input_rows(key_columns)?,
        layout.table,
        conditions.collect::<Result<Vec<_>>>()?.join(" AND ")
    ))
}

fn decode_row(reader: &mut ObjectReader, json: Option<&str>) -> LookupResult {
    let json = json.ok_or("more than one row of the table has the tuple's key")?;
    let mut encoded = Vec::new();
    reader
        .read(json.as_bytes(), &mut Writer::new(&mut encoded))
        .map_err(|error| error.to_string())?;
    Ok(encoded)
}
