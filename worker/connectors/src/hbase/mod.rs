//! The `hbase` sink. A staged row is a version and a row key, then alternating columns and values.
//! Each value is bytes, null, one of the [`numbers`], or `true` to delete the cell.
//!
//! A put is idempotent, so there is no commit marker. An old batch that is sent again must not hide a
//! newer value, so the cells of each checkpoint have one version: the time in milliseconds, or the
//! saved previous version plus one if that is greater. A delete hides the cells up to its version, even
//! those that are put later, so a put that follows a delete needs a greater version.

mod gateway;
mod numbers;
mod wire;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gale_spi::{
    BadTuple, Input, Instance, Operator, Output, PendingBatch, PendingBatchId, RejectedRow,
    SinkCommitter, Snapshot, TaskContext, async_trait,
};
use gale_topology::graph::DeleteCodec;
use gale_topology::spec::{Delivery, HbaseSink};
use gale_tuple::{Batch, Tuple, Value};

use self::gateway::{Gateway, Mutation, MutationKind};
use self::numbers::{NumberEncodings, encode_decimal, iterate_cells};
use crate::connector::Connector;
use crate::values::{NamedExpression, match_delete, to_plain_bytes};

/// HBase's default limits for a cell and for a frame, less a margin for names.
const MAX_CELL_BYTES: usize = (10 << 20) - (64 << 10);
const MAX_FRAME_BYTES: usize = (2 << 20) - (4 << 10);

pub(crate) struct SinkConnector<'a> {
    pub settings: &'a HbaseSink,
}

impl Connector for SinkConnector<'_> {
    fn create_task(&self, context: TaskContext<'_>) -> Result<Instance> {
        create_sink(context, self.settings)
    }

    fn validate_settings(&self) -> Result<()> {
        Gateway::new(self.settings).map(drop)
    }
}

fn create_sink(context: TaskContext<'_>, settings: &HbaseSink) -> Result<Instance> {
    let inputs = context.inputs().map(|input| {
        Ok((
            NamedExpression::compile("rowKey", &settings.row_key, input)?,
            NamedExpression::compile_all(&settings.columns, input)?,
            DeleteCodec::new(input),
        ))
    });
    let version = context.items().filter_map(|item| item.get(0).as_int()).max();
    let gateway = Gateway::new(settings)?;
    let stager = CellStager {
        inputs: inputs.collect::<Result<_>>()?,
        max_row_key: gateway.max_row_key(),
        framed: settings.framed,
        is_immediate: settings.delivery == Delivery::Immediate,
        version,
        is_current: false,
        deleted_keys: BTreeSet::new(),
    };
    let encodings = NumberEncodings::new(context, &crate::expand_setting(&settings.table)?)?;
    Ok(Instance::Sink(Box::new(stager), Box::new(TableCommitter { gateway, encodings })))
}

/// Encodes `value` as Java's `Bytes.toBytes` does. A time is its milliseconds, and then any remaining
/// microseconds, which `Bytes.toLong` ignores. So different times differ, in their order.
fn encode_cell(value: Value<'_>) -> Cow<'_, [u8]> {
    let bytes = match value {
        Value::Int(n) => n.to_be_bytes(),
        Value::Uint(n) => n.to_be_bytes(),
        Value::Double(n) => n.to_be_bytes(),
        Value::Time(micros) | Value::Duration(micros) => {
            let mut bytes = micros.div_euclid(1000).to_be_bytes().to_vec();
            if let fraction @ 1.. = micros.rem_euclid(1000) as u16 {
                bytes.extend(fraction.to_be_bytes());
            }
            return bytes.into();
        }
        Value::Bool(flag) => return Cow::Borrowed(if flag { &[0xff] } else { &[0] }),
        Value::Decimal(decimal) => return encode_decimal(decimal.to_big_decimal()).into(),
        other => return to_plain_bytes(other),
    };
    bytes.to_vec().into()
}

struct CellStager {
    /// The expressions for the row key and the columns, and the codec of deletes, for each input.
    inputs: Vec<(NamedExpression, Vec<NamedExpression>, Option<DeleteCodec>)>,
    max_row_key: usize,
    framed: bool,
    /// With immediate delivery, several batches may lie between two checkpoints, so the version follows the clock.
    is_immediate: bool,
    /// The latest version of any staged row.
    version: Option<i64>,
    /// Whether `version` was chosen after the last checkpoint.
    is_current: bool,
    /// With immediate delivery: the rows that have been deleted at `version`, perhaps by an earlier batch.
    deleted_keys: BTreeSet<Vec<u8>>,
}

impl Operator for CellStager {
    fn execute(
        &mut self,
        input: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        let is_first = !std::mem::replace(&mut self.is_current, true);
        if is_first || self.is_immediate {
            let version = self
                .version
                .map(|last| last + i64::from(is_first))
                .max(Some(gale_tuple::time::now() / 1000));
            if std::mem::replace(&mut self.version, version) != version {
                self.deleted_keys.clear();
            }
        }
        let (key, columns, deletes) = &mut self.inputs[input.index];
        let key = encode_cell(key.eval_checked(tuple, |key| !key.is_null())?);
        if !(1..=self.max_row_key).contains(&key.len()) {
            return Err(format!(
                "`rowKey` must have 1 to {} bytes, not {}",
                self.max_row_key,
                key.len()
            )
            .into());
        }
        let is_delete = match_delete(deletes, tuple).is_some();
        if is_delete && self.is_immediate {
            self.deleted_keys.insert(key.to_vec());
        } else if self.deleted_keys.contains(&*key) {
            self.version = self.version.map(|version| version + 1);
            self.deleted_keys.clear();
        }
        out.rows().row(|row| {
            row.value(self.version.unwrap_or_default());
            row.value(Value::Bytes(&key));
            let mut size = key.len();
            for column in columns {
                let name_size = column.name.len();
                row.value(column.name.as_str());
                if is_delete {
                    row.value(true);
                    continue;
                }
                let value = column.eval(tuple)?;
                let cell = Some(value).filter(|value| !value.is_null()).map(encode_cell);
                let cell_size = cell.as_ref().map_or(0, |cell| cell.len());
                size += name_size + cell_size + Mutation::CELL_OVERHEAD;
                if cell_size > MAX_CELL_BYTES || (self.framed && size > MAX_FRAME_BYTES) {
                    return Err(format!(
                        "`{}` has {cell_size} bytes and its row {size}, but HBase accepts 10 MiB in a cell, and with `framed` 2 MiB in a row",
                        column.name
                    ).into());
                }
                row.value(
                    cell.as_deref().filter(|_| !value.is_number()).map_or(value, Value::Bytes),
                );
            }
            Ok(())
        })
    }

    fn save(&mut self, snapshot: &mut Snapshot) {
        self.is_current = false;
        if let Some(version) = self.version {
            snapshot.item(|item| item.value(version));
        }
    }
}

/// Keeps only the last value of each cell, since HBase does not order two puts that have the same version.
fn collect_mutations(rows: &Batch) -> Vec<Mutation<'_>> {
    let mut puts: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    let mut deletes = puts.clone();
    for row in rows.iter() {
        let (Value::Int(version), Value::Bytes(key)) = (row.get(0), row.get(1)) else { continue };
        for (name, cell) in iterate_cells(row) {
            if let Some(cell) = cell.as_bytes() {
                puts.entry((key, version)).or_default().insert(name, cell);
            } else if cell == Value::Bool(true) {
                puts.remove(&(key, version));
                deletes.entry((key, version)).or_default().insert(name, &[]);
            }
        }
    }
    let mut mutations = Vec::new();
    for ((row, version), cells) in deletes {
        // A row that was put again after its delete loses only the cells of earlier versions.
        let version = version - i64::from(puts.contains_key(&(row, version)));
        mutations.push(Mutation { kind: MutationKind::Delete, row, version, cells });
    }
    for ((row, version), cells) in puts {
        mutations.push(Mutation { kind: MutationKind::Put, row, version, cells });
    }
    mutations
}

struct TableCommitter {
    gateway: Gateway,
    encodings: NumberEncodings,
}

impl TableCommitter {
    async fn run_blocking<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&mut Gateway) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut gateway = self.gateway.detach_connection();
        let result;
        (result, self.gateway) =
            tokio::task::spawn_blocking(move || (operation(&mut gateway), gateway)).await?;
        result
    }
}

#[async_trait]
impl SinkCommitter for TableCommitter {
    async fn connect(&mut self) -> Result<()> {
        self.run_blocking(Gateway::check_table).await
    }

    async fn commit(
        &mut self,
        batch: &PendingBatch,
        _: &[PendingBatchId],
    ) -> Result<Vec<RejectedRow>> {
        let (rows, mut rejected) = self.encodings.encode_rows(&batch.rows).await?;
        self.run_blocking(move |gateway| {
            let mut mutations = collect_mutations(&rows);
            // Rows that were staged under a spec that has since been fixed can never be written.
            let columns: BTreeSet<_> =
                mutations.iter().flat_map(|mutation| mutation.cells.keys().copied()).collect();
            for column in columns {
                if gateway.is_outdated_column(column)? {
                    let reason =
                        format!("the row was staged by an earlier spec: the table has no family for `{column}`");
                    let outdated = mutations.extract_if(.., |mutation| mutation.cells.contains_key(column));
                    rejected.extend(outdated.map(|mutation| RejectedRow {
                        reason: reason.clone(),
                        display_text: mutation.to_string(),
                        row: None,
                    }));
                }
            }
            gateway.mutate_rows(&mutations).map(|()| rejected)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_within_one_millisecond_have_different_encodings_in_their_order() {
        let keys = [1000, 1001, 1256, 2000].map(|micros| encode_cell(Value::Time(micros)));
        assert_eq!(*keys[0], 1_i64.to_be_bytes());
        assert_eq!(*keys[2], [0, 0, 0, 0, 0, 0, 0, 1, 1, 0]);
        assert!(keys.is_sorted_by(|earlier, later| earlier < later));
    }
}
