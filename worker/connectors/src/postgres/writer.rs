//! Writes a sink's staged rows to its table, and isolates those that the server rejects.

use anyhow::{Result, anyhow};
use gale_spi::{Bisector, RejectedRow};
use gale_tuple::{Map, Tuple, Value};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Statement, Transaction};

use super::TableLayout;
use super::errors::classify_error;
use super::markers::Rejections;
use super::values::{DayZone, encode_rows};

const ROWS_PER_STATEMENT: usize = 5000;

pub(super) struct StagedRow<'a> {
    tuple: Tuple<'a>,
    columns: Map<'a>,
    is_delete: bool,
}

impl<'a> StagedRow<'a> {
    pub fn parse(tuple: Tuple<'a>) -> Option<Self> {
        let Value::Map(columns) = tuple.get(0) else { return None };
        Some(StagedRow { tuple, columns, is_delete: tuple.get(1) == Value::Bool(true) })
    }

    pub fn reject(&self, reason: String) -> RejectedRow {
        let prefix = if self.is_delete { "DELETE " } else { "" };
        RejectedRow {
            reason,
            display_text: format!("{prefix}{}", Value::Map(self.columns)),
            row: Some(self.tuple.fields(0..2).into()),
        }
    }

    fn iterate_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.columns.iter().filter_map(|(name, _)| name.as_str())
    }
}

/// Consecutive rows in which all upserts have the same columns, and so have all deletes.
struct Chunk<'r, 'a> {
    rows: &'r [StagedRow<'a>],
    upsert_names: Option<Vec<&'a str>>,
    delete_names: Option<Vec<&'a str>>,
}

impl<'r, 'a> Chunk<'r, 'a> {
    /// Returns the longest chunk that `rows` starts with.
    fn find_first(rows: &'r [StagedRow<'a>]) -> Self {
        let mut upsert_names: Option<Vec<_>> = None;
        let mut delete_names = None;
        let matching = rows.iter().take(ROWS_PER_STATEMENT).take_while(|row| {
            let names = if row.is_delete { &mut delete_names } else { &mut upsert_names };
            let names = names.get_or_insert_with(|| row.iterate_names().collect());
            row.iterate_names().eq(names.iter().copied())
        });
        Chunk { rows: &rows[..matching.count()], upsert_names, delete_names }
    }
}

/// The statements of a chunk. Its deletes run first, and then the upserts that no later delete cancels.
struct ChunkStatements {
    delete: Option<Statement>,
    upsert: Option<Statement>,
}

/// The parameters of [`ChunkStatements`] for some of a chunk's rows.
struct ChunkParameters {
    upserts: String,
    deletes: String,
    /// For each delete, the number of upserts that precede it.
    upsert_counts: Vec<i64>,
}

impl ChunkStatements {
    /// Writes `row_count` rows. If one of them is invalid, it writes none and returns the reason.
    async fn try_write(
        &self,
        transaction: &Transaction<'_>,
        ChunkParameters { upserts, deletes, upsert_counts }: &ChunkParameters,
        row_count: usize,
    ) -> Result<Option<String>> {
        transaction.batch_execute("SAVEPOINT attempt").await?;
        let write = async {
            if let Some(delete) = &self.delete {
                transaction.execute(delete, &[deletes]).await?;
            }
            if let Some(upsert) = &self.upsert {
                let parameters: [&(dyn ToSql + Sync); 3] = [upserts, deletes, upsert_counts];
                transaction.execute(upsert, &parameters[..upsert.params().len()]).await?;
            }
            Ok(())
        };
        let Err(error) = write.await else {
            transaction.batch_execute("RELEASE attempt").await?;
            return Ok(None);
        };
        let reason = classify_error(error, row_count)?;
        transaction.batch_execute("ROLLBACK TO attempt; RELEASE attempt").await?;
        Ok(Some(reason))
    }
}

pub(super) struct WritePlan {
    /// The lineage and the component, which identify the sink's commit markers.
    pub sink: String,
    /// The columns of the current spec. A batch that an earlier spec has staged may have others.
    pub columns: Vec<String>,
    pub key: Vec<String>,
    pub day_zone: Option<DayZone>,
}

impl WritePlan {
    pub async fn write_rows(
        &self,
        transaction: &Transaction<'_>,
        layout: &TableLayout,
        rows: &[StagedRow<'_>],
    ) -> Result<Rejections> {
        let mut rejections = Vec::new();
        let mut first_index = 0;
        while first_index < rows.len() {
            let chunk = Chunk::find_first(&rows[first_index..]);
            let chunk_rejections = self.write_chunk(transaction, layout, &chunk).await?;
            rejections.extend(
                chunk_rejections.into_iter().map(|(index, reason)| (first_index + index, reason)),
            );
            first_index += chunk.rows.len();
        }
        Ok(rejections)
    }

    async fn write_chunk(
        &self,
        transaction: &Transaction<'_>,
        layout: &TableLayout,
        chunk: &Chunk<'_, '_>,
    ) -> Result<Rejections> {
        if let Some(cause) = self.find_outdated_column(layout, chunk) {
            let reason = format!("the row was staged by an earlier spec: {cause}");
            return Ok((0..chunk.rows.len()).map(|index| (index, reason.clone())).collect());
        }
        let statements = self.prepare_statements(transaction, layout, chunk).await?;
        let upsert_columns =
            layout.find_columns(chunk.upsert_names.as_deref().unwrap_or_default())?;
        let delete_columns =
            layout.find_columns(chunk.delete_names.as_deref().unwrap_or_default())?;
        let encode_parameters = |rows: &[StagedRow<'_>]| {
            let encode = |columns, is_delete| {
                let rows = rows.iter().filter(|row| row.is_delete == is_delete);
                let values = rows.map(|row| row.columns.iter().map(|(_, value)| value));
                encode_rows(columns, self.day_zone.as_ref(), values)
            };
            let delete_indexes = (0..rows.len()).filter(|&index| rows[index].is_delete);
            let upsert_counts =
                delete_indexes.enumerate().map(|(count, index)| (index - count) as i64);
            Ok(ChunkParameters {
                upserts: encode(&upsert_columns, false)?,
                deletes: encode(&delete_columns, true)?,
                upsert_counts: upsert_counts.collect(),
            })
        };
        let mut rejections = Vec::new();
        let mut bisector = Bisector::new(chunk.rows.len());
        while let Some(range) = bisector.next_range() {
            let rejection = match encode_parameters(&chunk.rows[range.clone()]) {
                Ok(parameters) => {
                    statements.try_write(transaction, &parameters, range.len()).await?
                }
                Err(reason) => Some(reason),
            };
            match rejection {
                None => bisector.record_success(range.len()),
                Some(reason) => {
                    if bisector.record_failure(range.len()) {
                        rejections.push((range.start, reason));
                        bisector.skip_items(1);
                    }
                }
            }
        }
        Ok(rejections)
    }

    /// Rows that were staged under a spec that has since been fixed can never be written.
    fn find_outdated_column(
        &self,
        layout: &TableLayout,
        chunk: &Chunk<'_, '_>,
    ) -> Option<anyhow::Error> {
        if chunk.delete_names.as_ref().is_some_and(|names| names.len() > self.key.len()) {
            return Some(anyhow!("`key` has changed"));
        }
        [&chunk.upsert_names, &chunk.delete_names].into_iter().flatten().find_map(|names| {
            let missing_column = names
                .iter()
                .filter(|name| !self.columns.iter().any(|column| column == *name))
                .find_map(|name| layout.find_column(name).err());
            let missing_key = self.key.iter().find(|key| !names.contains(&key.as_str()));
            missing_column.or(missing_key.map(|key| anyhow!("the key column `{key}` is missing")))
        })
    }

    async fn prepare_statements(
        &self,
        transaction: &Transaction<'_>,
        layout: &TableLayout,
        Chunk { rows, upsert_names, delete_names }: &Chunk<'_, '_>,
    ) -> Result<ChunkStatements> {
        let has_null_key = rows
            .iter()
            .any(|row| row.is_delete && row.columns.iter().any(|(_, value)| value.is_null()));
        // `format_column` returns the operand that a delete's column is compared with. The condition
        // that also matches nulls is slower, since it allows no hash join.
        let match_key = |format_column: &dyn Fn(&str) -> Result<String>| {
            let conditions = delete_names.iter().flatten().enumerate().map(|(index, name)| {
                let (left, right) = (format_column(name)?, format!("deletes.c{index}"));
                Ok(match has_null_key {
                    true => format!("({left} = {right} OR ({left} IS NULL AND {right} IS NULL))"),
                    false => format!("{left} = {right}"),
                })
            });
            anyhow::Ok(conditions.collect::<Result<Vec<_>>>()?.join(" AND "))
        };
        let delete = delete_names.as_ref().map(|names| {
            anyhow::Ok(format!(
                "DELETE FROM {} AS target USING {} AS deletes WHERE {}",
                layout.table,
                layout.format_rows(1, names)?,
                match_key(&|name| Ok(format!("target.{}", layout.find_column(name)?.quoted_name)))?
            ))
        });
        let upsert = upsert_names.as_ref().map(|names| {
            let mut input_rows = layout.format_input_rows(names)?;
            if let Some(delete_names) = delete_names {
                let count_preceding = |name: &str| names.iter().take_while(|other| **other != name).count();
                input_rows = format!(
                    "(SELECT * FROM {input_rows} WHERE NOT EXISTS (SELECT FROM {} AS deletes
                        WHERE {} AND ($3::bigint[])[deletes.ordinality] >= input_rows.ordinality)) AS input_rows",
                    layout.format_rows(2, delete_names)?,
                    match_key(&|name| Ok(format!("input_rows.c{}", count_preceding(name))))?
                );
            }
            self.build_insert(layout, names, &input_rows)
        });
        let mut statements = ChunkStatements { delete: None, upsert: None };
        if let Some(delete) = delete {
            statements.delete = Some(transaction.prepare(&delete?).await?);
        }
        if let Some(upsert) = upsert {
            statements.upsert = Some(transaction.prepare(&upsert?).await?);
        }
        Ok(statements)
    }

    /// `input_rows` is a `FROM` item with the columns of [`TableLayout::format_input_rows`].
    pub fn build_insert(
        &self,
        layout: &TableLayout,
        names: &[&str],
        input_rows: &str,
    ) -> Result<String> {
        let quote_name =
            |name: &str| layout.find_column(name).map(|column| column.quoted_name.as_str());
        let columns = names.iter().map(|name| quote_name(name)).collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = (0..names.len()).map(|index| format!("c{index}")).collect();
        let insert = format!("INSERT INTO {} ({})", layout.table, columns.join(", "));
        if self.key.is_empty() {
            return Ok(format!(
                "{insert} SELECT {} FROM {input_rows} ORDER BY ordinality",
                values.join(", ")
            ));
        }
        let key_indexes = || {
            names
                .iter()
                .enumerate()
                .filter(|(_, name)| self.key.iter().any(|key| key == *name))
                .map(|(index, _)| index)
        };
        let key = key_indexes().map(|index| values[index].as_str()).collect::<Vec<_>>().join(", ");
        let target = key_indexes().map(|index| columns[index]).collect::<Vec<_>>().join(", ");
        let updates: Vec<_> =
            columns.iter().map(|column| format!("{column} = excluded.{column}")).collect();
        // One statement may not update a row twice, so only the last row of each key is written. A unique
        // index treats nulls as distinct.
        Ok(format!(
            "{insert} SELECT {} FROM (
                SELECT *, lead(true) OVER (PARTITION BY {key} ORDER BY ordinality) AND ROW({key}) IS NOT NULL AS replaced FROM {input_rows}
            ) AS input_rows WHERE replaced IS NOT TRUE ON CONFLICT ({target}) DO UPDATE SET {}",
            values.join(", "),
            updates.join(", ")
        ))
    }
}
