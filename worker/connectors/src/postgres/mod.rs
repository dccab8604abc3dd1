//! PostgreSQL 12 or later.
//!
//! The sink and the lookup send rows as one JSON parameter, which the server converts to the types of the columns. The
//! identifiers in a statement come from the server's catalog, already quoted, so a statement never
//! contains user text.

mod errors;
mod lookup;
mod markers;
mod server;
mod sink;
mod spout;
mod tls;
mod url;
mod values;
mod writer;

use anyhow::{Context, Result, bail};
pub(crate) use lookup::LookupConnector;
pub(crate) use sink::SinkConnector;
pub(crate) use spout::SpoutConnector;
use tokio_postgres::Client;

use self::server::Server;
use self::tls::{ConnectionTask, open_connection};

const DESCRIBE_TABLE: &str = "
    SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname), c.relnamespace::regnamespace::text,
        a.attname::text, quote_ident(a.attname), format_type(a.atttypid, -1),
        ARRAY[t.oid, t.typbasetype] && ARRAY['date'::regtype, 'date[]'::regtype]::oid[]
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
    WHERE c.oid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped";

/// A table, with a connection that is opened on demand and reopened after an error.
struct Table {
    server: Server,
    name: String,
    session: Option<Session>,
}

struct Session {
    client: Client,
    layout: TableLayout,
    /// Whether a sink has checked its statement and the marker table on this connection.
    is_prepared: bool,
    _connection: ConnectionTask,
}

/// A table as the catalog describes it. Each string except [`Column::name`] is valid SQL.
struct TableLayout {
    table: String,
    schema: String,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    quoted_name: String,
    sql_type: String,
    is_date: bool,
}

impl Table {
    pub fn new(url: &str, name: &str) -> Result<Self> {
        Ok(Table { server: Server::new(url)?, name: crate::expand_setting(name)?, session: None })
    }

    /// Returns the open session, or connects. The caller passes it to [`Table::release_session`].
    async fn acquire_session(&mut self) -> Result<Session> {
        match self.session.take().filter(|session| !session.client.is_closed()) {
            Some(session) => Ok(session),
            None => self.connect().await.with_context(|| self.server.to_string()),
        }
    }

    /// Keeps `session` for reuse if `result` is a success. Adds the server's address to an error.
    fn release_session<T>(&mut self, session: Session, result: Result<T>) -> Result<T> {
        self.session = result.is_ok().then_some(session);
        result.with_context(|| self.server.to_string())
    }

    async fn connect(&mut self) -> Result<Session> {
        let (client, connection) = self.server.connect(open_connection).await?;
        let rows = client.query(DESCRIBE_TABLE, &[&self.name]).await?;
        let first =
            rows.first().with_context(|| format!("the table {} has no columns", self.name))?;
        let columns = rows.iter().map(|row| Column {
            name: row.get(2),
            quoted_name: row.get(3),
            sql_type: row.get(4),
            is_date: row.get(5),
        });
        let layout =
            TableLayout { table: first.get(0), schema: first.get(1), columns: columns.collect() };
        Ok(Session { client, layout, is_prepared: false, _connection: connection })
    }
}

/// Finds the column `name`, or else its lower case, since SQL folds a name that is not quoted.
fn find_column_index<'c>(
    table: &str,
    columns: impl Iterator<Item = &'c str> + Clone,
    name: &str,
) -> Result<usize> {
    let find = |name: &str| columns.clone().position(|column| column == name);
    let Some(index) = find(name).or_else(|| find(&name.to_lowercase())) else {
        bail!("{table} has no column `{name}`; {}", gale_tuple::format_suggestion(name, columns));
    };
    Ok(index)
}

impl TableLayout {
    fn find_column(&self, name: &str) -> Result<&Column> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        Ok(&self.columns[find_column_index(&self.table, names, name)?])
    }

    fn find_columns(&self, names: &[&str]) -> Result<Vec<&Column>> {
        names.iter().map(|name| self.find_column(name)).collect()
    }

    /// Returns the [`TableLayout::format_rows`] of the first parameter, under the name `input_rows`.
    fn format_input_rows(&self, names: &[&str]) -> Result<String> {
        Ok(self.format_rows(1, names)? + " AS input_rows")
    }

    /// Returns a `FROM` item for a parameter that [`values::encode_rows`] builds. It has `ordinality`
    /// and the columns `c0`, `c1`… with the types of `names`.
    fn format_rows(&self, parameter: usize, names: &[&str]) -> Result<String> {
        let columns = self
            .find_columns(names)?
            .into_iter()
            .enumerate()
            .map(|(index, column)| format!("c{index} {}", column.sql_type));
        let columns = columns.collect::<Vec<_>>().join(", ");
        Ok(format!(
            "ROWS FROM (json_to_recordset(${parameter}::text::json) AS ({columns})) WITH ORDINALITY"
        ))
    }
}
