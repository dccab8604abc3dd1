//! Gives each Parquet column one type in all files, and rejects the rows that do not fit.
//!
//! A column that is not in `types` gets the type of its first values. That is stored in a write-once
//! register, so all tasks of all runs agree, and a batch has the same rejections each time.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Error, Result};
use bytes::Bytes;
use gale_formats::parquet::{fits_column, infer_column_type};
use gale_spi::{Registers, RejectedRow};
use gale_topology::spec::{ColumnType, FileSink};
use gale_tuple::json::Object;
use gale_tuple::{Batch, BatchBuilder, Tuple, Value, Writer};

use super::section::{DeclaredTypes, Layout, Section, write_section};

#[derive(Default)]
pub(super) struct ColumnTypes {
    component_name: String,
    registers: Option<Arc<dyn Registers>>,
    declared: BTreeMap<String, ColumnType>,
    inferred: BTreeMap<String, ColumnType>,
}

impl ColumnTypes {
    pub fn new(
        component_name: &str,
        registers: Option<Arc<dyn Registers>>,
        settings: &FileSink,
    ) -> Result<Self> {
        let declared = settings.types.iter().map(|(name, text)| Ok((name.clone(), text.parse()?)));
        Ok(ColumnTypes {
            component_name: component_name.into(),
            registers,
            declared: declared.collect::<Result<_, String>>().map_err(Error::msg)?,
            inferred: BTreeMap::new(),
        })
    }

    pub fn list_declared(&self, names: &[String]) -> Vec<Option<ColumnType>> {
        names.iter().map(|name| self.declared.get(name).copied()).collect()
    }

    /// Returns the type of each column. `propose` gets the index of one that has no type yet.
    async fn resolve_types(
        &mut self,
        names: &[String],
        declared_types: &DeclaredTypes,
        propose: impl Fn(usize) -> Option<ColumnType>,
    ) -> Result<Vec<Option<ColumnType>>> {
        let mut types = declared_types.clone().unwrap_or_else(|| self.list_declared(names));
        for (index, (name, column_type)) in names.iter().zip(&mut types).enumerate() {
            *column_type = column_type.or(self.inferred.get(name).copied());
            if column_type.is_none()
                && let Some(mut agreed) = propose(index)
            {
                if let Some(registers) = &self.registers {
                    let register = format!("file:{}:{name}", self.component_name);
                    let stored = registers.get_or_insert(&register, &agreed.to_string()).await?;
                    agreed = stored.parse().map_err(Error::msg)?;
                }
                self.inferred.insert(name.clone(), agreed);
                *column_type = Some(agreed);
            }
        }
        Ok(types)
    }

    /// Returns the columns of a file. One that has only had nulls becomes a `string`.
    pub async fn resolve_columns(
        &mut self,
        names: &[String],
        declared_types: &DeclaredTypes,
    ) -> Result<Vec<(String, ColumnType)>> {
        let types = self.resolve_types(names, declared_types, |_| Some(ColumnType::String)).await?;
        Ok(names.iter().cloned().zip(types.into_iter().flatten()).collect())
    }

    /// Removes and returns the rows of the Parquet sections that do not fit their columns.
    pub async fn reject_mismatches(
        &mut self,
        segments: &mut [Vec<Section>],
    ) -> Result<Vec<RejectedRow>> {
        let mut sections_by_layout = BTreeMap::<Bytes, Vec<&mut Section>>::new();
        for section in segments.iter_mut().flatten() {
            sections_by_layout.entry(section.layout.clone()).or_default().push(section);
        }
        let mut rejected_rows = Vec::new();
        for (layout, sections) in sections_by_layout {
            let Layout::Parquet { names, declared_types } = Layout::decode(&layout)? else {
                continue;
            };
            let is_replayed = declared_types.is_none();
            let declared_types = declared_types.or_else(|| Some(self.list_declared(&names)));
            let bodies: Vec<_> =
                sections.iter().map(|section| Batch::from(section.body.clone())).collect();
            let propose = |index| {
                infer_column_type(bodies.iter().flat_map(Batch::iter).map(|row| row.get(index)))
            };
            let types = self.resolve_types(&names, &declared_types, propose).await?;
            let is_inferred = |index| declared_types.iter().flatten().nth(index) == Some(&None);
            let types: Vec<_> = (types.into_iter().enumerate())
                .map(|(index, column_type)| Some((column_type?, is_inferred(index))))
                .collect();
            let layout = Layout::Parquet { names: names.clone(), declared_types }.encode();
            for (section, rows) in sections.into_iter().zip(&bodies) {
                section.layout = layout.clone();
                section.is_replayed = is_replayed;
                if rows.iter().all(|row| find_mismatch(&types, row).is_none()) {
                    continue;
                }
                let mut accepted = BatchBuilder::default();
                for row in rows.iter() {
                    match find_mismatch(&types, row) {
                        None => accepted.push_tuple(row),
                        Some(mismatch) => {
                            rejected_rows.push(reject_row(section, &names, row, mismatch));
                        }
                    }
                }
                section.body = Batch::from(accepted).into();
            }
        }
        Ok(rejected_rows)
    }
}

/// A value with the index and the type of the column that it does not fit.
type Mismatch<'a> = (Value<'a>, usize, ColumnType);

/// `types` has each column's type, and whether that is inferred. Only a declared `string` converts other values.
#[inline]
fn find_mismatch<'a>(types: &[Option<(ColumnType, bool)>], row: Tuple<'a>) -> Option<Mismatch<'a>> {
    let mut values = row.values();
    for (index, &column_type) in types.iter().enumerate() {
        let value = values.next()?;
        if let Some((column_type, is_inferred)) = column_type
            && !match column_type {
                ColumnType::String if is_inferred => {
                    matches!(value, Value::Text(_) | Value::Duration(_) | Value::Null)
                }
                _ => fits_column(column_type, value),
            }
        {
            return Some((value, index, column_type));
        }
    }
    None
}

fn reject_row(
    section: &Section,
    names: &[String],
    tuple: Tuple<'_>,
    (value, index, column_type): Mismatch<'_>,
) -> RejectedRow {
    let layout = Layout::Parquet { names: names.into(), declared_types: None }.encode();
    let mut staged = Vec::new();
    let body = Bytes::from(Batch::from(tuple));
    write_section(&mut Writer::new(&mut staged), &section.directory, &layout, &body);
    let name = &names[index];
    RejectedRow {
        reason: format!(
            "`{name}` is {}, which does not fit a column of type {column_type}; convert it, or set `file.types.{name}`",
            value.describe()
        ),
        display_text: serde_json::to_string(&Object { names, tuple }).unwrap_or_default(),
        row: Some(staged),
    }
}
