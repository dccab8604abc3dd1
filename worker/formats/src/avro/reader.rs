//! Reads the declared fields of a datum in two passes. The first skips over the datum and notes where
//! they start. The second decodes them straight into the row, in their declared order.

use std::collections::HashMap;

use gale_spi::BadTuple;
use gale_tuple::Writer;

use super::datum::{Cursor, ScalarLayout, read_choice, read_item_count};
use super::schema::{Schema, Type, TypeId};
use crate::projection::{Projection, split_path};
use crate::wire::Malformed;

/// Unions of records multiply the steps of a path, so beyond this count whole values are decoded.
const MAX_STEP_COUNT: usize = 100_000;
/// This bounds the size of a [`Step::SkipUnion`].
const MAX_INLINED_BRANCH_COUNT: usize = 8;

/// One step of the first pass. The common types have their own, which need no lookup in the schema.
#[repr(u8)]
enum Step {
    SkipVarint,
    SkipPrefixed,
    SkipFixed(u64),
    /// Skips a union of scalars.
    SkipUnion(Vec<ScalarLayout>),
    /// Skips an array of scalars. Each has at least one byte, so the input bounds their number.
    SkipArray(ScalarLayout),
    SkipNested(TypeId),
    /// The target with this index starts here.
    Mark {
        slot: usize,
        index: usize,
    },
    /// The steps of each branch.
    Union(Vec<Vec<Step>>),
}

/// A value in the schema from which an output field is decoded. A union can give a field several.
struct Target {
    slot: usize,
    type_id: TypeId,
    /// The path within the value, if the field is not the value itself.
    path: Option<String>,
}

/// A reader for the datums of one writer's schema.
pub(super) struct DatumReader {
    schema: Schema,
    steps: Vec<Step>,
    targets: Vec<Target>,
    /// For each slot, the index of its target in the current datum, and the length of the input from there.
    locations: Vec<Option<(usize, usize)>>,
    /// Whether a target is in a union's branch. Otherwise each datum sets the same `locations`.
    has_conditional_targets: bool,
}

impl DatumReader {
    pub fn new(schema: Schema, projection: &Projection) -> Self {
        let paths: Vec<_> =
            projection.iter_names().map(|(slot, name)| (slot, Some(name))).collect();
        let mut planner = Planner { schema: &schema, targets: Vec::new(), step_count: 0 };
        let mut steps = Vec::new();
        planner.plan_value(schema.root, &paths, &mut steps);
        let targets = planner.targets;
        let has_conditional_targets = steps.iter().any(|step| matches!(step, Step::Union(_)));
        let locations = vec![None; paths.len()];
        DatumReader { schema, steps, targets, locations, has_conditional_targets }
    }

    pub fn has_field(&self, slot: usize) -> bool {
        self.targets.iter().any(|target| target.slot == slot)
    }

    /// Runs the first pass on the datum at the start of `input`, and returns its length.
    #[inline(always)]
    pub fn locate_fields(&mut self, input: &[u8]) -> Result<usize, Malformed> {
        if self.has_conditional_targets {
            self.locations.fill(None);
        }
        let mut cursor = Cursor::new(&self.schema, input);
        run_steps(&self.steps, &mut cursor, &mut self.locations)?;
        Ok(input.len() - cursor.input.len())
    }

    /// Runs the second pass on the `input` of the last call to [`DatumReader::locate_fields`].
    #[inline(always)]
    pub fn write_fields(
        &self,
        input: &[u8],
        projection: &mut Projection,
        row: &mut Writer<'_>,
    ) -> Result<(), BadTuple> {
        for (slot, location) in self.locations.iter().enumerate() {
            let Some((index, remaining_length)) = *location else {
                projection.write_missing(slot, row)?;
                continue;
            };
            let Target { type_id, path, .. } = &self.targets[index];
            let value = &input[input.len() - remaining_length..];
            projection.write_field(
                slot,
                path.as_deref(),
                row,
                #[inline(always)]
                |row| Cursor::new(&self.schema, value).decode_value(*type_id, 0, row),
            )?;
        }
        Ok(())
    }
}

fn run_steps(
    steps: &[Step],
    cursor: &mut Cursor<'_>,
    locations: &mut [Option<(usize, usize)>],
) -> Result<(), Malformed> {
    // Unlike the cursor's field, this copy stays in registers.
    let mut input = cursor.input;
    for step in steps {
        match step {
            Step::SkipVarint => ScalarLayout::Varint.skip_value(&mut input)?,
            Step::SkipPrefixed => ScalarLayout::Prefixed.skip_value(&mut input)?,
            Step::SkipFixed(size) => ScalarLayout::Fixed(*size).skip_value(&mut input)?,
            Step::SkipUnion(branches) => {
                read_choice(&mut input, branches)?.skip_value(&mut input)?
            }
            Step::SkipArray(item) => {
                while let count @ 1.. = read_item_count(&mut input)? {
                    for _ in 0..count {
                        item.skip_value(&mut input)?;
                    }
                }
            }
            Step::SkipNested(id) => {
                cursor.input = input;
                cursor.skip_value(*id, 0)?;
                input = cursor.input;
            }
            Step::Mark { slot, index } => locations[*slot] = Some((*index, input.len())),
            Step::Union(branches) => {
                let branch = read_choice(&mut input, branches)?;
                cursor.input = input;
                run_steps(branch, cursor, locations)?;
                input = cursor.input;
            }
        }
    }
    cursor.input = input;
    Ok(())
}

fn plan_skip(schema: &Schema, id: TypeId) -> Step {
    let get_layout = |id: &TypeId| ScalarLayout::from_type(&schema[*id]);
    let step = match &schema[id] {
        Type::Union(branches) if branches.len() <= MAX_INLINED_BRANCH_COUNT => {
            branches.iter().map(get_layout).collect::<Option<_>>().map(Step::SkipUnion)
        }
        Type::Array(item) => {
            get_layout(item).filter(|&item| item != ScalarLayout::Fixed(0)).map(Step::SkipArray)
        }
        _ => get_layout(&id).map(|layout| match layout {
            ScalarLayout::Varint => Step::SkipVarint,
            ScalarLayout::Prefixed => Step::SkipPrefixed,
            ScalarLayout::Fixed(size) => Step::SkipFixed(size),
        }),
    };
    step.unwrap_or(Step::SkipNested(id))
}

struct Planner<'a> {
    schema: &'a Schema,
    targets: Vec<Target>,
    step_count: usize,
}

impl Planner<'_> {
    /// Appends the steps for one value. `paths` has the slot of each field that is read from it, and
    /// the rest of its path. The paths bound the recursion.
    fn plan_value(&mut self, id: TypeId, paths: &[(usize, Option<&str>)], steps: &mut Vec<Step>) {
        let schema = self.schema;
        self.step_count += 1;
        let can_descend = matches!(schema[id], Type::Record { .. } | Type::Union(_))
            && self.step_count < MAX_STEP_COUNT;
        let can_be_map = matches!(
            schema[id],
            Type::Record { .. }
                | Type::Union(_)
                | Type::Map(_)
                | Type::Constant(_)
                | Type::Incompatible(_)
        );
        let mut nested = Vec::new();
        for &(slot, path) in paths {
            if can_descend && path.is_some() {
                nested.push((slot, path));
            } else if path.is_none() || can_be_map {
                steps.push(Step::Mark { slot, index: self.targets.len() });
                self.targets.push(Target { slot, type_id: id, path: path.map(String::from) });
            }
        }
        match &schema[id] {
            Type::Union(branches) if !nested.is_empty() => {
                let plan_branch = |&branch: &TypeId| {
                    let mut steps = Vec::new();
                    self.plan_value(branch, &nested, &mut steps);
                    steps
                };
                steps.push(Step::Union(branches.iter().map(plan_branch).collect()));
            }
            Type::Record { fields, .. } if !nested.is_empty() => {
                let mut paths_by_name = HashMap::<_, Vec<_>>::new();
                for (slot, path) in nested {
                    let (name, rest) = split_path(path.unwrap_or_default());
                    paths_by_name.entry(name).or_default().push((slot, rest));
                }
                for field in fields {
                    let paths =
                        paths_by_name.get(field.name.as_str()).filter(|_| !field.is_dropped);
                    self.plan_value(field.type_id, paths.map_or(&[], Vec::as_slice), steps);
                }
            }
            _ => steps.push(plan_skip(schema, id)),
        }
    }
}
