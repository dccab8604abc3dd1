//! The `postgres` sink. A staged row is one map from column names to values. A delete has only the key's
//! columns in its map, and then `true`.
//!
//! A batch is written in one transaction with its commit marker.

use anyhow::{Context as _, Result};
use gale_operators::create_per_input;
use gale_spi::{
    BadTuple, Input, Instance, Operator, Output, PendingBatch, PendingBatchId, RejectedRow,
    SinkCommitter, TaskContext, async_trait,
};
use gale_topology::graph::{DeleteCodec, WINDOW_FIELDS};
use gale_topology::spec::PostgresSink;
use gale_tuple::Tuple;
use tokio_postgres::Transaction;

use super::markers::Markers;
use super::values::DayZone;
use super::writer::{StagedRow, WritePlan};
use super::{Session, Table};
use crate::connector::Connector;
use crate::values::{NamedExpression, match_delete};

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a PostgresSink,
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        create_sink(context, self.settings)
    }

    fn validate_settings(&self) -> Result<()> {
        Table::new(&self.settings.url, &self.settings.table).map(drop)
    }
}

fn create_sink(context: TaskContext<'_>, settings: &PostgresSink) -> Result<Instance> {
    let stager = create_per_input(context, |input| {
        Ok(RowStager {
            columns: NamedExpression::compile_all(settings.columns.iter().flatten(), input)?,
            key: settings.key.clone(),
            deletes: DeleteCodec::new(input),
        })
    })?;
    let fields = || context.inputs().flat_map(|input| input.fields.clone()).collect();
    let mut day_zone = DayZone::find(context);
    if let Some(day_zone) = &mut day_zone {
        let columns = settings.columns.iter().flatten();
        let window_columns = columns.filter(|(_, source)| WINDOW_FIELDS.contains(&source.trim()));
        day_zone.window_columns.extend(window_columns.map(|(name, _)| name.clone()));
    }
    let plan = WritePlan {
        sink: format!("{}:{}", context.run.lineage, context.component().name),
        columns: settings
            .columns
            .as_ref()
            .map_or_else(fields, |columns| columns.keys().cloned().collect()),
        key: settings.key.clone(),
        day_zone,
    };
    Ok(Instance::Sink(
        stager,
        Box::new(TableCommitter {
            table: Table::new(&settings.url, &settings.table)?,
            plan,
            token: context.run.token,
        }),
    ))
}

struct RowStager {
    /// The expressions of `columns`. Without any, the tuple's fields are staged.
    columns: Vec<NamedExpression>,
    key: Vec<String>,
    deletes: Option<DeleteCodec>,
}

impl Operator for RowStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let is_delete = match_delete(&self.deletes, tuple).is_some();
        if self.columns.is_empty() && !is_delete {
            out.rows().row(|row| row.object(input.fields, tuple));
            return Ok(());
        }
        let is_staged = |name: &String| !is_delete || self.key.contains(name);
        out.rows().row(|row| {
            row.map(|object| {
                if self.columns.is_empty() {
                    let fields = input.fields.iter().zip(tuple.values());
                    for (name, value) in fields.filter(|(name, _)| is_staged(name)) {
                        object.value(name.as_str());
                        object.value(value);
                    }
                }
                let mut columns = self.columns.iter_mut().filter(|column| is_staged(&column.name));
                columns.try_for_each(|column| {
                    object.value(column.name.as_str());
                    column.eval(tuple).map(|value| object.value(value))
                })
            })?;
            if is_delete {
                row.value(true);
            }
            Ok(())
        })
    }
}

struct TableCommitter {
    table: Table,
    plan: WritePlan,
    token: u64,
}

impl TableCommitter {
    /// A new connection may be to a database that was restored, and lacks even the marker table.
    async fn open_session(&mut self) -> Result<Session> {
        let mut session = self.table.acquire_session().await?;
        if !std::mem::replace(&mut session.is_prepared, true) {
            self.plan.prepare(&mut session).await.with_context(|| self.table.server.to_string())?;
        }
        Ok(session)
    }
}

#[async_trait]
impl SinkCommitter for TableCommitter {
    fn describe_target(&self) -> Option<String> {
        let Table { server, name, .. } = &self.table;
        Some(format!(
            "{server} {} {name}",
            server.config.get_dbname().or(server.config.get_user()).unwrap_or_default()
        ))
    }

    async fn connect(&mut self) -> Result<()> {
        let session = self.open_session().await?;
        self.table.release_session(session, Ok(()))
    }

    async fn verify_markers(&mut self, acknowledged: &[PendingBatchId]) -> Result<()> {
        let mut session = self.open_session().await?;
        let result = async {
            let transaction = session.client.transaction().await?;
            Markers::new(&self.plan.sink, &session.layout)
                .verify_batches(&transaction, acknowledged)
                .await?;
            Ok(transaction.commit().await?)
        };
        let result = result.await;
        self.table.release_session(session, result)
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        acknowledged: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let mut session = self.open_session().await?;
        let result = self.plan.publish(&mut session, batch, acknowledged).await;
        self.table.release_session(session, result)
    }

    async fn prune_markers(&mut self) -> Result<()> {
        let mut session = self.open_session().await?;
        let result = async {
            let transaction =
                begin_locked_transaction(&mut session.client, &self.plan.sink).await?;
            Markers::new(&self.plan.sink, &session.layout)
                .prune_runs(&transaction, self.token)
                .await?;
            Ok(transaction.commit().await?)
        };
        let result = result.await;
        self.table.release_session(session, result)
    }
}

/// Begins a transaction that holds the advisory lock named `lock`.
async fn begin_locked_transaction<'c>(
    client: &'c mut tokio_postgres::Client,
    lock: &str,
) -> Result<Transaction<'c>> {
    // At a stricter isolation level, the transaction would not see what the lock's last holder wrote.
    let transaction = client
        .build_transaction()
        .isolation_level(tokio_postgres::IsolationLevel::ReadCommitted)
        .start()
        .await?;
    // A frozen worker must not keep the lock, and a constraint violation must fail its own statement.
    transaction.batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '15s'; SET CONSTRAINTS ALL IMMEDIATE").await?;
    transaction.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &[&lock]).await?;
    Ok(transaction)
}

impl WritePlan {
    /// Creates the marker table, and writes zero rows to detect a missing column, index or permission.
    async fn prepare(&self, Session { client, layout, .. }: &mut Session) -> Result<()> {
        let transaction = begin_locked_transaction(client, "gale_marks").await?;
        Markers::new(&self.sink, layout).create_table(&transaction).await?;
        let mut names: Vec<_> = self.columns.iter().map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        transaction
            .execute(
                &self.build_insert(layout, &names, &layout.format_input_rows(&names)?)?,
                &[&"[]"],
            )
            .await?;
        Ok(transaction.commit().await?)
    }

    async fn publish(
        &self,
        Session { client, layout, .. }: &mut Session,
        batch: &PendingBatch,
        acknowledged: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let markers = Markers::new(&self.sink, layout);
        let transaction = begin_locked_transaction(
            client,
            &format!("{}:{}", markers.get_key(batch.id).0, batch.id.origin),
        )
        .await?;
        markers.verify_batches(&transaction, acknowledged).await?;
        let rows: Vec<_> = batch.rows.iter().filter_map(StagedRow::parse).collect();
        let rejections = match markers.find_batch(&transaction, batch.id).await? {
            Some(rejections) => rejections,
            None => {
                let rejections = self.write_rows(&transaction, layout, &rows).await?;
                markers.record_batch(&transaction, batch.id, &rejections).await?;
                rejections
            }
        };
        transaction.commit().await?;
        let rejected = rejections
            .into_iter()
            .filter_map(|(index, reason)| Some(rows.get(index)?.reject(reason)));
        Ok(rejected.collect())
    }
}
