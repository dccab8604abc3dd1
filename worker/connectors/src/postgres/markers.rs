//! A sink's commit markers: rows of `gale_marks`, in the schema of its table.
//!
//! The latest row of a run and an origin says which of their batches are written. Rows with rejections
//! stay for a week, so that a retry returns the same rejections. The row with origin -1 has the latest
//! run whose rows were pruned.

use anyhow::Result;
use gale_spi::{DataLoss, MARKER_RETENTION, PendingBatchId};
use tokio_postgres::Transaction;

use super::TableLayout;

const COLUMNS: &str = "(
    sink text, origin bigint, run bigint, sequence bigint, rejected text, time timestamptz DEFAULT now(),
    PRIMARY KEY (sink, origin, run, sequence))";

/// The index of each row that was rejected, with the reason.
pub(super) type Rejections = Vec<(usize, String)>;

pub(super) struct Markers<'a> {
    /// The lineage and the component.
    sink: &'a str,
    layout: &'a TableLayout,
    /// The name of `gale_marks`, as SQL.
    table: String,
}

impl<'a> Markers<'a> {
    pub fn new(sink: &'a str, layout: &'a TableLayout) -> Self {
        Markers { sink, layout, table: format!("{}.gale_marks", layout.schema) }
    }

    /// A clone that writes to another table must not mark the batches that it has inherited as written.
    fn format_sink_key(&self) -> String {
        format!("{}:{}", self.sink, self.layout.table)
    }

    /// Returns the values of the columns `sink`, then `origin`, `run` and `sequence`.
    pub fn get_key(&self, id: PendingBatchId) -> (String, [i64; 3]) {
        let sink = if id.is_format_1() { self.sink.into() } else { self.format_sink_key() };
        (sink, [id.origin.into(), id.run as i64, id.sequence as i64])
    }

    pub async fn create_table(&self, transaction: &Transaction<'_>) -> Result<()> {
        // IF NOT EXISTS would need the CREATE privilege, even if the table exists.
        if transaction.query_one("SELECT to_regclass($1) IS NULL", &[&self.table]).await?.get(0) {
            transaction.batch_execute(&format!("CREATE TABLE {} {COLUMNS}", self.table)).await?;
        }
        Ok(())
    }

    /// See [`gale_spi::SinkCommitter::verify_markers`].
    pub async fn verify_batches(
        &self,
        transaction: &Transaction<'_>,
        acknowledged: &[PendingBatchId],
    ) -> Result<()> {
        let query = format!(
            "SELECT coalesce(
                (SELECT max(sequence) >= $4 FROM {0} WHERE sink = $1 AND origin = $2 AND run = $3),
                EXISTS (SELECT FROM {0} WHERE sink = $1 AND origin = -1 AND run >= $3))",
            self.table
        );
        for &id in acknowledged {
            let (sink, [origin, run, sequence]) = self.get_key(id);
            if !transaction
                .query_one(&query, &[&sink, &origin, &run, &sequence])
                .await?
                .get::<_, bool>(0)
            {
                let cause = format!(
                    "PostgreSQL no longer has rows that it committed to {}, as the commit markers in {} show",
                    self.layout.table, self.table
                );
                return Err(DataLoss(cause).into());
            }
        }
        Ok(())
    }

    /// Returns the rejections of the batch `id`, or `None` if it is not written yet.
    pub async fn find_batch(
        &self,
        transaction: &Transaction<'_>,
        id: PendingBatchId,
    ) -> Result<Option<Rejections>> {
        let (sink, [origin, run, sequence]) = self.get_key(id);
        // In format 1, a later run's marker replaced this run's.
        let last_run = if id.is_format_1() { i64::MAX } else { run };
        let query = format!(
            "SELECT CASE WHEN (run, sequence) = ($3, $4) THEN rejected END FROM {}
            WHERE sink = $1 AND origin = $2 AND (run, sequence) >= ($3, $4) AND run <= $5 ORDER BY run, sequence LIMIT 1",
            self.table
        );
        let marker =
            transaction.query_opt(&query, &[&sink, &origin, &run, &sequence, &last_run]).await?;
        Ok(marker
            .map(|marker| serde_json::from_str(marker.get::<_, Option<&str>>(0).unwrap_or("[]")))
            .transpose()?)
    }

    pub async fn record_batch(
        &self,
        transaction: &Transaction<'_>,
        id: PendingBatchId,
        rejections: &Rejections,
    ) -> Result<()> {
        let (sink, [origin, run, sequence]) = self.get_key(id);
        let rejected = (!rejections.is_empty()).then(|| serde_json::json!(rejections).to_string());
        let statement = format!(
            "WITH outdated AS (DELETE FROM {0} WHERE sink = $1 AND origin = $2 AND run = $3 AND (rejected IS NULL OR {1}))
            INSERT INTO {0} VALUES ($1, $2, $3, $4, $5)",
            self.table,
            format_expiry_condition()
        );
        transaction.execute(&statement, &[&sink, &origin, &run, &sequence, &rejected]).await?;
        Ok(())
    }

    /// See [`gale_spi::SinkCommitter::prune_markers`].
    pub async fn prune_runs(&self, transaction: &Transaction<'_>, token: u64) -> Result<()> {
        let statement = format!(
            "WITH pruned AS (DELETE FROM {0} WHERE sink = $1 AND run < $2 AND {1} RETURNING run)
            INSERT INTO {0} (sink, origin, run, sequence) SELECT $1, -1, max(run), 0 FROM pruned HAVING count(*) > 0
            ON CONFLICT DO NOTHING",
            self.table,
            format_expiry_condition()
        );
        transaction.execute(&statement, &[&self.format_sink_key(), &(token as i64)]).await?;
        Ok(())
    }
}

fn format_expiry_condition() -> String {
    format!("time < now() - interval '{} seconds'", MARKER_RETENTION.as_secs())
}
