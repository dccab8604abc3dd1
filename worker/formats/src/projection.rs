//! Writes the declared fields of a record that has a schema.

use gale_spi::BadTuple;
use gale_topology::spec::Decode;
use gale_tuple::{Tuple, Writer};

use crate::field::Field;

/// Applies `optional`, `types` and paths into maps to the values that a format decodes.
pub(crate) struct Projection {
    /// Each output field, and whether `types` names it.
    fields: Vec<(Field, bool)>,
    scratch: Vec<u8>,
}

impl Projection {
    pub fn new(settings: &Decode) -> Self {
        let create_field = |name| (Field::new(settings, name), settings.types.contains_key(name));
        let fields = settings.get_output_fields().iter().map(create_field).collect();
        Projection { fields, scratch: Vec::new() }
    }

    /// Returns the slot and the name of each output field.
    pub fn iter_names(&self) -> impl Iterator<Item = (usize, &str)> {
        self.fields.iter().map(|(field, _)| field.name.as_str()).enumerate()
    }

    /// Writes the field at `slot`. It is the value that `decode` writes, or the one at `path` in that.
    #[inline(always)]
    pub fn write_field(
        &mut self,
        slot: usize,
        path: Option<&str>,
        row: &mut Writer<'_>,
        decode: impl FnOnce(&mut Writer<'_>) -> Result<(), BadTuple>,
    ) -> Result<(), BadTuple> {
        let (field, is_typed) = &self.fields[slot];
        let add_name = |BadTuple(reason)| BadTuple::from(format!("`{}`: {reason}", field.name));
        if path.is_none() && !is_typed {
            return decode(row).map_err(add_name);
        }
        self.scratch.clear();
        decode(&mut Writer::new(&mut self.scratch)).map_err(add_name)?;
        let value = Tuple::new(&self.scratch).get(0);
        match path.map_or(Some(value), |path| value.find_nested(path)) {
            Some(value) if *is_typed => return field.convert_value(value, row),
            Some(value) => row.value(value),
            None => return self.write_missing(slot, row),
        }
        Ok(())
    }

    /// Fails if a field is not optional and `is_in_schema` is false for its slot, since every record
    /// would then be a bad tuple.
    pub fn check_required_fields(
        &self,
        is_in_schema: impl Fn(usize) -> bool,
    ) -> anyhow::Result<()> {
        for (slot, (field, _)) in self.fields.iter().enumerate() {
            anyhow::ensure!(
                field.is_optional || is_in_schema(slot),
                "`schema` has no field `{}`",
                field.name
            );
        }
        Ok(())
    }

    /// Writes null for an optional field that the record lacks, and fails for any other.
    pub fn write_missing(&self, slot: usize, row: &mut Writer<'_>) -> Result<(), BadTuple> {
        self.fields[slot].0.write_text(None, row)
    }
}

/// Splits a dotted `path` into its first name and the rest.
pub(crate) fn split_path(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)))
}
