//! Assembles nested values from their leaf columns.
//!
//! Each entry of a leaf has a *definition level*, which counts the optional and repeated fields of its path
//! that are present, and a *repetition level*, which names the repeated field that it continues.

use std::ops::Range;

use anyhow::Result;
use gale_spi::BadTuple;
use gale_tuple::{Value, Writer};
use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::leaf::LeafReader;

#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    definition: i16,
    repetition: i16,
}

/// A field of a file's schema.
#[derive(Clone)]
pub(super) struct Shape {
    kind: ShapeKind,
    /// The definition level from which the value is not null.
    pub definition_level: i16,
    /// The indexes of the leaf columns.
    pub leaves: Range<usize>,
}

#[derive(Clone)]
enum ShapeKind {
    Leaf,
    Struct(Vec<(String, Shape)>),
    /// A list has one child, and a map has two. The number is the repetition level of further items.
    Repeated(i16, Vec<Shape>),
}

fn get_repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

impl Shape {
    /// Returns the shape of `field`, whose parent has `levels`, and whose first leaf is `first_leaf`.
    fn from_field(field: &Type, mut levels: Levels, first_leaf: usize) -> Self {
        match get_repetition(field) {
            Repetition::REPEATED => Self::create_repeated(levels, first_leaf, |levels| {
                vec![Self::from_type(field, levels, first_leaf)]
            }),
            repetition => {
                levels.definition += i16::from(repetition == Repetition::OPTIONAL);
                Self::from_type(field, levels, first_leaf)
            }
        }
    }

    fn from_fields(group: &Type, levels: Levels, mut first_leaf: usize) -> Vec<Self> {
        let shapes = group.get_fields().iter().map(|field| {
            let shape = Self::from_field(field, levels, first_leaf);
            first_leaf = shape.leaves.end;
            shape
        });
        shapes.collect()
    }

    /// As [`Shape::from_field`], but `levels` already include the repetition of `field`.
    pub fn from_type(field: &Type, levels: Levels, first_leaf: usize) -> Self {
        let definition_level = levels.definition;
        if field.is_primitive() {
            let leaves = first_leaf..first_leaf + 1;
            return Shape { kind: ShapeKind::Leaf, definition_level, leaves };
        }
        let annotation = field.get_basic_info().converted_type();
        let is_map = matches!(annotation, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
        if let [item] = field.get_fields()
            && get_repetition(item) == Repetition::REPEATED
            && (is_map || annotation == ConvertedType::LIST)
        {
            // Older writers omit the group around a list's element. The format defines how to tell.
            let is_wrapper = match if item.is_group() { item.get_fields() } else { &[] } {
                [_, _] | [_] if is_map => true,
                [element] => {
                    get_repetition(element) != Repetition::REPEATED
                        && item.name() != "array"
                        && item.name().strip_suffix("_tuple") != Some(field.name())
                }
                _ => false,
            };
            return Self::create_repeated(levels, first_leaf, |levels| match is_wrapper {
                true => Self::from_fields(item, levels, first_leaf),
                false => vec![Self::from_type(item, levels, first_leaf)],
            });
        }
        let children = Self::from_fields(field, levels, first_leaf);
        let leaves = first_leaf..children.last().map_or(first_leaf, |last| last.leaves.end);
        let names = field.get_fields().iter().map(|field| field.name().to_string());
        // A group without columns stores nothing.
        let fields = names.zip(children).filter(|(_, child)| !child.leaves.is_empty());
        Shape { kind: ShapeKind::Struct(fields.collect()), definition_level, leaves }
    }

    fn create_repeated(
        levels: Levels,
        first_leaf: usize,
        create_children: impl FnOnce(Levels) -> Vec<Shape>,
    ) -> Self {
        let repetition = levels.repetition + 1;
        let children = create_children(Levels { definition: levels.definition + 1, repetition });
        Shape {
            leaves: first_leaf..children.last().map_or(first_leaf, |last| last.leaves.end),
            kind: ShapeKind::Repeated(repetition, children),
            definition_level: levels.definition,
        }
    }

    /// Follows the dotted `path` through structs. Returns the last struct, its field, and the rest of the
    /// path, which is within a map or JSON. A name that contains the dots takes precedence.
    pub fn find_field<'p>(&self, path: &'p str) -> Option<(&Shape, &Shape, Option<&'p str>)> {
        let ShapeKind::Struct(fields) = &self.kind else { return None };
        let find = |name: &str| Some(&fields.iter().find(|(found, _)| found == name)?.1);
        let find_within = |(dot, _)| {
            let (field, rest) = (find(&path[..dot])?, &path[dot + 1..]);
            match field.kind {
                ShapeKind::Struct(_) => field.find_field(rest),
                _ => Some((self, field, Some(rest))),
            }
        };
        let exact = find(path).map(|field| (self, field, None));
        exact.or_else(|| path.rmatch_indices('.').find_map(find_within))
    }

    /// Writes the next value. `leaves` are the readers of [`Shape::leaves`]. Once the size of
    /// `row` exceeds `size_limit`, further items are skipped, and the caller must discard the value.
    #[inline]
    pub fn write_value(
        &self,
        leaves: &mut [LeafReader],
        row: &mut Writer<'_>,
        size_limit: usize,
        problem: &mut Option<BadTuple>,
    ) -> Result<()> {
        let Some(level) = leaves.first().map(LeafReader::get_definition_level) else {
            row.value(Value::Null);
            return Ok(());
        };
        if level < self.definition_level {
            leaves.iter_mut().for_each(LeafReader::skip_level);
            row.value(Value::Null);
            return Ok(());
        }
        let mut write_child = |child: &Shape, leaves: &mut [LeafReader], row: &mut Writer<'_>| {
            let start = child.leaves.start - self.leaves.start;
            child.write_value(
                &mut leaves[start..start + child.leaves.len()],
                row,
                size_limit,
                problem,
            )
        };
        match &self.kind {
            ShapeKind::Leaf => leaves[0].write_value(row, problem),
            ShapeKind::Struct(fields) => row.map(|map| {
                fields.iter().try_for_each(|(name, child)| {
                    map.value(name.as_str());
                    write_child(child, leaves, map)
                })
            }),
            ShapeKind::Repeated(repetition_level, children) => {
                let write_items = |items: &mut Writer<'_>| {
                    let mut has_more = level > self.definition_level;
                    if !has_more {
                        leaves.iter_mut().for_each(LeafReader::skip_level);
                    }
                    while has_more {
                        children.iter().try_for_each(|child| write_child(child, leaves, items))?;
                        if items.size() > size_limit {
                            leaves.iter_mut().for_each(|leaf| leaf.skip_items(*repetition_level));
                        }
                        has_more = leaves[0].get_repetition_level() == *repetition_level;
                    }
                    Ok(())
                };
                if children.len() == 2 { row.map(write_items) } else { row.list(write_items) }
            }
        }
    }
}
