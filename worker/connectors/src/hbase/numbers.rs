//! Gives each column one encoding for its numbers.
//!
//! A reader cannot tell a long from a double or a decimal. The type of a value depends on how its
//! producer printed it, so the first batch with a number in a column decides for all tasks and runs. It
//! chooses the widest encoding that any of its numbers in that column needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gale_spi::{Registers, RejectedRow, TaskContext};
use gale_tuple::decimal::{BigDecimal, narrow_decimal};
use gale_tuple::{Batch, BatchBuilder, Tuple, Value};

/// The names of the encodings, from the narrowest. A register stores one of them.
const ENCODINGS: [&str; 3] = ["long", "double", "decimal"];

fn get_encoding_index(number: Value<'_>) -> usize {
    match number {
        Value::Decimal(_) => 2,
        Value::Double(_) => 1,
        _ => 0,
    }
}

/// Encodes the scale and then the unscaled value, as Java's `Bytes.toBytes` does.
pub(super) fn encode_decimal(number: BigDecimal) -> Vec<u8> {
    let (unscaled, scale) = number.into_bigint_and_exponent();
    [&(scale as i32).to_be_bytes()[..], &unscaled.to_signed_bytes_be()].concat()
}

/// Returns the columns and values of a staged row.
pub(super) fn iterate_cells<'a>(row: Tuple<'a>) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    let mut values = row.values().skip(2);
    std::iter::from_fn(move || Some((values.next()?.as_str()?, values.next()?)))
}

pub(super) struct NumberEncodings {
    registers: Arc<dyn Registers>,
    /// The prefix of each register's name. It includes `stateVersion`, so changing that resets the encodings.
    register_prefix: String,
    /// The encoding of each column.
    encodings: BTreeMap<String, String>,
}

impl NumberEncodings {
    pub fn new(context: TaskContext<'_>, table: &str) -> Result<Self> {
        Ok(NumberEncodings {
            registers: context
                .run
                .registers
                .clone()
                .context("the `hbase` sink needs a state store, and the run has none")?,
            register_prefix: format!(
                "hbase {} {table}",
                context.component().scale.state_version.unwrap_or_default()
            ),
            encodings: BTreeMap::new(),
        })
    }

    /// Returns the rows with their numbers as bytes, and those with a number that its column cannot hold.
    pub async fn encode_rows(&mut self, rows: &Batch) -> Result<(Batch, Vec<RejectedRow>)> {
        let mut undecided = BTreeMap::<&str, usize>::new();
        for (column, value) in rows.iter().flat_map(iterate_cells) {
            if value.is_number() && !self.encodings.contains_key(column) {
                let widest = undecided.entry(column).or_default();
                *widest = get_encoding_index(value).max(*widest);
            }
        }
        for (column, widest) in undecided {
            let name = format!("{} {column}", self.register_prefix);
            self.encodings.insert(
                column.into(),
                self.registers.get_or_insert(&name, ENCODINGS[widest]).await?,
            );
        }
        let mut encoded = BatchBuilder::default();
        let mut rejected = Vec::new();
        for row in rows.iter() {
            let result = encoded.try_row(|out| {
                out.encoded(row.fields(0..2));
                iterate_cells(row).try_for_each(|(column, value)| {
                    out.value(column);
                    match value.is_number() {
                        true => out.value(Value::Bytes(&self.encode_number(column, value)?)),
                        false => out.value(value),
                    }
                    Ok(())
                })
            });
            if let Err(reason) = result {
                let display_text =
                    row.get(1).as_bytes().unwrap_or_default().escape_ascii().to_string();
                rejected.push(RejectedRow {
                    reason,
                    display_text,
                    row: Some(row.encoded().into()),
                });
            }
        }
        Ok((encoded.into(), rejected))
    }

    fn encode_number(&self, column: &str, number: Value<'_>) -> Result<Vec<u8>, String> {
        let encoding = self.encodings[column].as_str();
        let narrowest = match number {
            Value::Decimal(decimal) => narrow_decimal(&decimal.to_big_decimal()),
            _ => Some(number),
        };
        let bytes = match (encoding, narrowest) {
            ("decimal", _) => number.to_decimal().map(encode_decimal),
            ("double", Some(number)) => {
                number.as_double().filter(|&n| number == n.into()).map(|n| n.to_be_bytes().into())
            }
            (_, Some(Value::Double(n))) => (n.fract() == 0.0 && n.abs() < 2_f64.powi(63))
                .then(|| (n as i64).to_be_bytes().into()),
            (_, integer) => integer
                .and_then(|integer| i64::try_from(integer.as_whole()?).ok())
                .map(|n| n.to_be_bytes().into()),
        };
        bytes.ok_or_else(|| {
            format!(
                "the column `{column}` has each number as a {encoding}, which cannot hold {number}; convert it, or write `{}(…)` into a new column",
                if encoding == "long" && number.as_whole().is_none() { "double" } else { "decimal" }
            )
        })
    }
}
