//! Describes the spout's tables from the server's catalog, and refuses those that cannot be followed exactly.
//!
//! A replication connection accepts no parameters, so values are escaped into each query.

use anyhow::{Context, Result, ensure};
use gale_topology::spec::{PostgresSpout, PostgresTable};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};
use xxhash_rust::xxh3::xxh3_64;

use super::types::ColumnType;

#[derive(Debug, PartialEq)]
pub(super) struct Column {
    pub name: String,
    pub quoted_name: String,
    pub type_id: u32,
    pub column_type: ColumnType,
}

#[derive(Debug, PartialEq)]
pub(super) struct Table {
    pub id: u32,
    /// The qualified name, as SQL.
    pub name: String,
    /// The column of each field.
    pub columns: Vec<Column>,
    pub key_slots: Vec<usize>,
    pub is_published: bool,
    /// The ids of the table and of its entry in the publication, and the key's types. If they change,
    /// the slot may lack changes of the rows that were emitted.
    pub identity: String,
    /// A digest of the columns. If it changes, so may values, without any change in the slot.
    pub layout: String,
}

pub(super) async fn query_rows(client: &Client, query: &str) -> Result<Vec<SimpleQueryRow>> {
    let messages = client.simple_query(query).await?.into_iter();
    Ok(messages
        .filter_map(
            |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None },
        )
        .collect())
}

pub(super) async fn query_row(client: &Client, query: &str) -> Result<SimpleQueryRow> {
    query_rows(client, query).await?.pop().context("the server has returned no row")
}

/// Returns a column of `row`, which is empty for null.
pub(super) fn get_text<'r>(row: &'r SimpleQueryRow, column: &str) -> &'r str {
    row.try_get(column).ok().flatten().unwrap_or_default()
}

pub(super) fn is_true(row: &SimpleQueryRow, column: &str) -> bool {
    get_text(row, column) == "t"
}

pub(super) async fn describe_tables(
    client: &Client,
    settings: &PostgresSpout,
) -> Result<Vec<Table>> {
    let mut tables: Vec<Table> = Vec::new();
    for table in &settings.tables {
        let table = describe_table(client, table, &settings.slot).await?;
        ensure!(
            tables.iter().all(|other| other.id != table.id),
            "`tables` has {} twice",
            table.name
        );
        tables.push(table);
    }
    Ok(tables)
}

async fn describe_table(
    client: &Client,
    settings: &PostgresTable,
    publication: &str,
) -> Result<Table> {
    // Row filters, column lists and `pubviaroot` are read through JSON, since older servers lack them.
    let query = format!(
        "SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS name,
            c.relkind = 'r' AND c.relpersistence = 'p' AS is_plain, concat_ws(' ', c.oid, p.oid, r.oid) AS identity,
            EXISTS (SELECT FROM pg_publication_tables t
                WHERE (t.pubname, t.schemaname, t.tablename) = (p.pubname, n.nspname, c.relname)) AS is_published,
            NOT (p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate)
                OR c.relispartition AND to_jsonb(p) ->> 'pubviaroot' = 'true'
                OR coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS is_filtered
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN pg_publication p ON p.pubname = {}
            LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, c.oid)
        WHERE c.oid = {}::regclass",
        escape_literal(publication),
        escape_literal(&crate::expand_setting(&settings.name)?)
    );
    let table = query_row(client, &query).await?;
    let (id, name) = (get_text(&table, "oid").parse()?, get_text(&table, "name"));
    ensure!(
        is_true(&table, "is_plain"),
        "{name} is not an ordinary, logged table; for a partitioned table, list each partition in `tables`"
    );
    ensure!(
        !is_true(&table, "is_filtered"),
        "the publication `{publication}` omits some operations, rows or columns of {name}"
    );

    let attributes = query_attributes(client, id).await?;
    let fields = settings.fields.iter().map(|field| {
        let names = attributes.iter().map(|attribute| get_text(attribute, "attname"));
        let attribute = &attributes[crate::postgres::find_column_index(name, names, field)?];
        ensure!(
            !is_true(attribute, "is_generated"),
            "the column `{field}` of {name} is generated, and so is not replicated"
        );
        Ok(attribute)
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    let key_slots: Vec<_> = (settings.key.iter())
        .filter_map(|key| settings.fields.iter().position(|field| field == key))
        .collect();
    let key: Vec<_> = key_slots.iter().map(|&slot| fields[slot]).collect();
    check_key(client, id, name, &key).await?;

    let columns =
        fields.iter().map(|&field| convert_attribute(field)).collect::<Result<Vec<_>>>()?;
    let key_types: Vec<_> = key_slots.iter().map(|&slot| &columns[slot].column_type).collect();
    let definitions: Vec<_> = fields.iter().map(|field| get_text(field, "definition")).collect();
    Ok(Table {
        id,
        name: name.into(),
        is_published: is_true(&table, "is_published"),
        identity: format!("{} {key_types:?}", get_text(&table, "identity")),
        layout: format!("{:016x}", xxh3_64(definitions.join(",").as_bytes())),
        columns,
        key_slots,
    })
}

async fn query_attributes(client: &Client, table_id: u32) -> Result<Vec<SimpleQueryRow>> {
    let query = format!(
        "SELECT a.attname, quote_ident(a.attname) AS quoted_name, a.attnum, a.atttypid, a.attnotnull,
            a.attgenerated <> '' AS is_generated, t.typoutput, e.typoutput AS element_output,
            concat_ws(' ', a.attname, a.attnum, a.atttypid, a.atttypmod) AS definition,
            c.relreplident = 'f' OR EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid
                AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident)
                AND i.indimmediate AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])) AS is_identity
        FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
            LEFT JOIN pg_type b ON b.oid = t.typbasetype
            LEFT JOIN pg_type e ON e.oid = coalesce(b.typelem, t.typelem) AND e.typdelim = ','
        WHERE c.oid = {table_id} AND a.attnum > 0 AND NOT a.attisdropped"
    );
    query_rows(client, &query).await
}

fn convert_attribute(attribute: &SimpleQueryRow) -> Result<Column> {
    Ok(Column {
        name: get_text(attribute, "attname").into(),
        quoted_name: get_text(attribute, "quoted_name").into(),
        type_id: get_text(attribute, "atttypid").parse()?,
        column_type: ColumnType::from_output_function(
            get_text(attribute, "typoutput"),
            attribute.try_get("element_output")?,
        ),
    })
}

/// This precedes the publication of the table, after which a missing replica identity would fail the
/// application's own updates.
async fn check_key(
    client: &Client,
    table_id: u32,
    name: &str,
    key: &[&SimpleQueryRow],
) -> Result<()> {
    let numbers: Vec<_> = key.iter().map(|attribute| get_text(attribute, "attnum")).collect();
    // Under a deferrable constraint, two rows can have one key in the middle of a transaction.
    let query = format!(
        "SELECT FROM pg_index WHERE indrelid = {table_id} AND indisunique AND indimmediate AND indisvalid
            AND indpred IS NULL AND (indkey::int2[])[0:indnkeyatts - 1] <@ ARRAY[{}]::int2[]",
        numbers.join(", ")
    );
    ensure!(
        !query_rows(client, &query).await?.is_empty()
            && key.iter().all(|attribute| is_true(attribute, "attnotnull")),
        "`key` must be NOT NULL columns of {name} that have a unique index, which is not partial or deferrable"
    );
    ensure!(
        key.iter().all(|attribute| is_true(attribute, "is_identity")),
        "the replica identity of {name} lacks a column of `key`; use the primary key, or execute ALTER TABLE {name} REPLICA IDENTITY FULL"
    );
    Ok(())
}

impl Table {
    /// Returns a query for the columns of `slots`, to which a condition can be appended.
    pub fn format_select(&self, slots: impl Iterator<Item = usize>) -> String {
        format!("SELECT {} FROM ONLY {}", self.format_columns(slots), self.name)
    }

    pub fn format_key(&self) -> String {
        self.format_columns(self.key_slots.iter().copied())
    }

    /// Returns the condition that compares the key with `values`, which are in the text format.
    pub fn format_key_condition(&self, operator: &str, values: &[String]) -> String {
        let literals: Vec<_> = values.iter().map(|value| escape_literal(value)).collect();
        format!("WHERE ({}) {operator} ({})", self.format_key(), literals.join(", "))
    }

    fn format_columns(&self, slots: impl Iterator<Item = usize>) -> String {
        slots.map(|slot| self.columns[slot].quoted_name.as_str()).collect::<Vec<_>>().join(", ")
    }
}
