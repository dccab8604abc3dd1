//! The functions that expressions can call. `x.f(y)` and `f(x, y)` are the same call.

mod convert;
mod encoding;
mod format;
mod lists;
mod math;
mod regex;
mod strings;
#[cfg(test)]
mod tests;
mod time;

use std::ops::RangeInclusive;

use cel::common::ast::IdedExpr;

pub(super) use self::lists::sort_by_keys;
pub(super) use self::strings::compile_split_part;
use super::compile::{Compiler, get_string_literal};
use super::scope::{Node, Scope, box_node};
use super::{ExpressionError, Result};
use gale_tuple::{Value, find_nearest_name};

/// The result of a call. It is `None` if the function has no overload for the argument types.
type CallResult<'a> = Option<Result<Value<'a>>>;

/// A function's name, its range of argument counts, and its implementation.
struct Function(
    &'static str,
    RangeInclusive<usize>,
    for<'a> fn(&Scope<'a>, &[Value<'a>]) -> CallResult<'a>,
);

fn iter_functions() -> impl Iterator<Item = &'static Function> {
    [
        convert::FUNCTIONS,
        encoding::FUNCTIONS,
        lists::FUNCTIONS,
        math::FUNCTIONS,
        regex::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// Returns the unqualified names of the functions in `namespace`, such as `abs` for `math`.
pub(super) fn iter_namespace(namespace: &str) -> impl Iterator<Item = &'static str> {
    iter_functions()
        .filter_map(move |function| function.0.strip_prefix(namespace)?.strip_prefix('.'))
}

pub(super) fn compile(
    compiler: &mut Compiler<'_>,
    name: &str,
    trees: &[&IdedExpr],
) -> Result<Node> {
    let Some(function @ Function(_, arity, _)) =
        iter_functions().find(|function| function.0 == name)
    else {
        let hint = find_nearest_name(name, iter_functions().map(|f| f.0))
            .map(|f| format!("; did you mean `{f}`?"));
        return Err(ExpressionError::new(format!(
            "unknown function `{name}`{}",
            hint.unwrap_or_default()
        )));
    };
    if !arity.contains(&trees.len()) {
        let expected = match (arity.start(), arity.end()) {
            (min, max) if min == max => min.to_string(),
            (min, &usize::MAX) => format!("{min} or more"),
            (min, max) => format!("{min} to {max}"),
        };
        return Err(ExpressionError::new(format!(
            "`{name}` takes {expected} arguments, including the receiver, but got {}",
            trees.len()
        )));
    }
    let arguments = compiler.compile_nodes(trees.iter().copied())?;
    let literal = |index: usize| trees.get(index).and_then(|tree| get_string_literal(tree));
    if let Some((operation, pattern)) = regex::Operation::find_by_name(name).zip(literal(1)) {
        return operation.compile(function.0, pattern, literal(2), arguments);
    }
    match (name, literal(1)) {
        ("now", _) => {
            compiler.variable_count += 1;
            compiler.is_deterministic = false;
        }
        ("formatTime", Some(pattern)) if !pattern.contains('%') => {
            return Err(ExpressionError::new(format!(
                "the `formatTime` pattern `{pattern}` has no % directive; write a pattern like %Y-%m-%d"
            )));
        }
        ("formatTime", Some(pattern)) => drop(time::format_time(0, pattern, literal(2))?),
        _ => {}
    }
    Ok(compile_call(function.0, arguments, function.2))
}

/// Returns the node that evaluates `arguments`, and passes them to `call`.
fn compile_call(
    name: &'static str,
    arguments: Vec<Node>,
    call: impl for<'a> Fn(&Scope<'a>, &[Value<'a>]) -> CallResult<'a> + Send + 'static,
) -> Node {
    const MAX_STACK_ARGUMENTS: usize = 4;
    box_node(move |scope| {
        let call_with = |values: &[_]| {
            call(scope, values).unwrap_or_else(|| Err(build_argument_error(name, values)))
        };
        if arguments.len() > MAX_STACK_ARGUMENTS {
            let values: Result<Vec<_>> = arguments.iter().map(|argument| argument(scope)).collect();
            return call_with(&values?);
        }
        let mut values = [Value::Null; MAX_STACK_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&arguments) {
            *value = argument(scope)?;
        }
        call_with(&values[..arguments.len()])
    })
}

#[cold]
fn build_argument_error(name: &str, arguments: &[Value<'_>]) -> ExpressionError {
    let arguments: Vec<_> = arguments.iter().map(Value::describe).collect();
    ExpressionError::new(format!("`{name}` does not take ({})", arguments.join(", ")))
}

fn return_value<'a>(value: impl Into<Value<'a>>) -> CallResult<'a> {
    Some(Ok(value.into()))
}

fn return_error<'a>(message: impl std::fmt::Display) -> CallResult<'a> {
    Some(Err(ExpressionError::new(message)))
}
