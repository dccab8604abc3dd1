//! Functions of CEL's lists extension.

use std::collections::HashSet;

use super::{Function, return_error};
use crate::Result;
use crate::operators::build_comparison_error;
use crate::scope::Scope;
use gale_tuple::{KeyFields, Value, Values};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("sort", 1..=1, |scope, args| {
        Some(sort_by_keys(scope, get_items(args[0])?.map(|item| (item, item)).collect()))
    }),
    Function("slice", 3..=3, |scope, args| {
        let (items, start, end) = (get_items(args[0])?, args[1].as_whole()?, args[2].as_whole()?);
        let size = items.clone().count();
        if start < 0 || start > end || end > size as i128 {
            return return_error(format!(
                "cannot slice a list of {size} items from {start} to {end}"
            ));
        }
        Some(scope.alloc_list(items.take(end as usize).skip(start as usize).map(Ok)))
    }),
    Function("distinct", 1..=1, |scope, args| {
        let (mut items, mut keys) = (get_items(args[0])?, HashSet::new());
        let distinct = std::iter::from_fn(|| items.next_encoded())
            .filter(|item| keys.insert(KeyFields::of_value(item)));
        Some(scope.alloc_list(distinct.flat_map(Values::new).map(Ok)))
    }),
];

fn get_items(list: Value<'_>) -> Option<Values<'_>> {
    if let Value::List(list) = list { Some(list.iter()) } else { None }
}

/// Returns the list of the second elements of `pairs`, stably sorted by the first.
pub(crate) fn sort_by_keys<'a>(
    scope: &Scope<'a>,
    mut pairs: Vec<(Value<'a>, Value<'a>)>,
) -> Result<Value<'a>> {
    if let Some((key, _)) = pairs.iter().find(|(key, _)| key.compare(&pairs[0].0).is_none()) {
        return Err(build_comparison_error(*key, pairs[0].0));
    }
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    scope.alloc_list(pairs.into_iter().map(|(_, item)| Ok(item)))
}
