//! Parses a line as a CSV header: detects its separator, and finds the column of each field.

use super::cells::{Cells, MAX_COLUMNS, RowError};
use crate::field::Field;

const SEPARATORS: [u8; 4] = *b",;\t|";

pub(super) struct Header {
    /// The column of each field, which is `None` if the field is optional and the header lacks it.
    pub columns: Vec<Option<usize>>,
    pub names: Vec<String>,
    /// The cells of the line, split at the detected separator.
    pub cells: Cells,
}

/// The reason that a line is not a header.
pub(super) struct HeaderError {
    /// The number of non-empty names in the line, which measures how much it resembles a header.
    pub name_count: usize,
    pub message: String,
}

impl Header {
    /// Parses `line` with `separator`, or else with the separator that finds the fields and gives the
    /// most columns.
    pub fn parse(
        line: &[u8],
        separator: Option<u8>,
        fields: &[Field],
    ) -> Result<Self, HeaderError> {
        let create_error =
            |name_count, message: &str| HeaderError { name_count, message: message.into() };
        if line.contains(&b'\r') {
            return Err(create_error(
                0,
                "the lines end with CR alone; save the file with LF or CRLF",
            ));
        }
        let mut candidates = Vec::new();
        for separator in separator.map_or(SEPARATORS.to_vec(), |separator| vec![separator]) {
            let mut cells = Cells::new(separator);
            let names = match cells.read_row(line) {
                Ok(()) => cells.to_names(),
                Err(error @ RowError::TooManyColumns) => {
                    return Err(create_error(MAX_COLUMNS, &error.to_string()));
                }
                Err(
                    RowError::UnclosedQuote | RowError::TextAfterQuote | RowError::MultipleRows,
                ) => Vec::new(),
            };
            candidates.push((find_columns(fields, &names), names, cells));
        }
        // Reversed, so that the first separator wins a tie.
        let (columns, names, cells) = (candidates.into_iter().rev())
            .max_by_key(|(columns, names, _)| (columns.is_ok(), names.len()))
            .ok_or_else(|| create_error(0, "the header has no separator"))?;
        let name_count = names.iter().filter(|name| !name.is_empty()).count();
        let columns = columns.map_err(|message| HeaderError { name_count, message })?;
        Ok(Header { columns, names, cells })
    }
}

fn find_columns(fields: &[Field], names: &[String]) -> Result<Vec<Option<usize>>, String> {
    let columns: Vec<_> =
        fields.iter().map(|field| find_column(field, names)).collect::<Result<_, _>>()?;
    if columns.iter().all(Option::is_none) {
        return Err("the header has none of the names in `fields`".into());
    }
    Ok(columns)
}

/// Matches the field's name exactly, or else ignoring case.
fn find_column(field: &Field, names: &[String]) -> Result<Option<usize>, String> {
    let find_matches = |is_match: &dyn Fn(&str) -> bool| {
        (0..names.len()).filter(|&column| is_match(&names[column])).collect::<Vec<_>>()
    };
    let mut matches = find_matches(&|name| name == field.name);
    if matches.is_empty() {
        matches = find_matches(&|name| name.to_lowercase() == field.name.to_lowercase());
    }
    match matches[..] {
        [column] => Ok(Some(column)),
        [] if field.is_optional => Ok(None),
        [] => Err(format!(
            "no column `{}` is among [{:.600}]",
            field.name,
            names[..names.len().min(30)].join(", ")
        )),
        _ => Err(format!("{} columns are named `{}`", matches.len(), field.name)),
    }
}
