//! CEL's math extension, with logarithms and powers.

use std::cmp::Ordering;

use super::{CallResult, Function, return_error, return_value};
use crate::operators::{build_comparison_error, build_overflow_error};
use crate::scope::Scope;
use gale_tuple::Value;
use gale_tuple::decimal::RoundingMode;

pub(super) const FUNCTIONS: &[Function] = &[
    Function("math.greatest", 1..=usize::MAX, |_, args| find_extreme(args, Ordering::Greater)),
    Function("math.least", 1..=usize::MAX, |_, args| find_extreme(args, Ordering::Less)),
    Function("math.ceil", 1..=1, |scope, args| {
        round_number(scope, args[0], f64::ceil, RoundingMode::Ceiling)
    }),
    Function("math.floor", 1..=1, |scope, args| {
        round_number(scope, args[0], f64::floor, RoundingMode::Floor)
    }),
    Function("math.round", 1..=1, |scope, args| {
        round_number(scope, args[0], f64::round, RoundingMode::HalfUp)
    }),
    Function("math.trunc", 1..=1, |scope, args| {
        round_number(scope, args[0], f64::trunc, RoundingMode::Down)
    }),
    Function("math.sqrt", 1..=1, |_, args| return_value(args[0].as_double()?.sqrt())),
    Function("math.exp", 1..=1, |_, args| return_value(args[0].as_double()?.exp())),
    Function("math.pow", 2..=2, |_, args| {
        return_value(args[0].as_double()?.powf(args[1].as_double()?))
    }),
    Function("math.log", 1..=2, |_, args| {
        let number = args[0].as_double()?;
        // A quotient of logarithms would give 2.9999999999999996 for 1000 to the base 10.
        return_value(match args.get(1).map(Value::as_double) {
            None => number.ln(),
            Some(Some(2.0)) => number.log2(),
            Some(Some(10.0)) => number.log10(),
            Some(base) => number.log(base?),
        })
    }),
    Function("math.isInf", 1..=1, |_, args| return_value(args[0].as_double()?.is_infinite())),
    Function("math.isNaN", 1..=1, |_, args| return_value(args[0].as_double()?.is_nan())),
    Function("math.isFinite", 1..=1, |_, args| return_value(args[0].as_double()?.is_finite())),
    Function("math.abs", 1..=1, |scope, args| match args[0] {
        Value::Decimal(decimal) => Some(scope.alloc_decimal(&decimal.to_big_decimal().abs())),
        Value::Int(n) => Some(n.checked_abs().map(Value::Int).ok_or_else(build_overflow_error)),
        Value::Uint(_) => return_value(args[0]),
        Value::Double(n) => return_value(n.abs()),
        _ => None,
    }),
    Function("math.sign", 1..=1, |scope, args| match args[0] {
        Value::Decimal(_) => {
            Some(scope.alloc_decimal(&(args[0].compare(&Value::Int(0))? as i8).into()))
        }
        Value::Int(n) => return_value(n.signum()),
        Value::Uint(n) => return_value(Value::Uint(n.min(1))),
        Value::Double(n) => return_value(if n == 0.0 { 0.0 } else { n.signum() }),
        _ => None,
    }),
    Function("math.bitAnd", 2..=2, |_, args| apply_bitwise(args, |a, b| a & b)),
    Function("math.bitOr", 2..=2, |_, args| apply_bitwise(args, |a, b| a | b)),
    Function("math.bitXor", 2..=2, |_, args| apply_bitwise(args, |a, b| a ^ b)),
    Function("math.bitNot", 1..=1, |_, args| apply_bitwise(&[args[0]; 2], |a, _| !a)),
    Function("math.bitShiftLeft", 2..=2, |_, args| apply_shift(args, u64::unbounded_shl)),
    Function("math.bitShiftRight", 2..=2, |_, args| apply_shift(args, u64::unbounded_shr)),
];

fn round_number<'a>(
    scope: &Scope<'a>,
    value: Value<'a>,
    round: fn(f64) -> f64,
    mode: RoundingMode,
) -> CallResult<'a> {
    match value {
        Value::Decimal(decimal) => {
            Some(scope.alloc_decimal(&decimal.to_big_decimal().with_scale_round(0, mode)))
        }
        // A double would change this integer.
        Value::Int(_) | Value::Uint(_) if value != value.as_double()?.into() => {
            Some(scope.alloc_decimal(&value.to_decimal()?))
        }
        _ => return_value(round(value.as_double()?)),
    }
}

/// Any NaN makes the result NaN.
fn find_extreme<'a>(args: &[Value<'a>], direction: Ordering) -> CallResult<'a> {
    if let [Value::List(list)] = args {
        return find_extreme(&list.iter().collect::<Vec<_>>(), direction);
    }
    let mut best = *args.first()?;
    for &value in args {
        value.as_double()?;
        match value.compare(&best) {
            Some(order) if value.is_nan() || (order == direction && !best.is_nan()) => best = value,
            Some(_) => {}
            None => return Some(Err(build_comparison_error(value, best))),
        }
    }
    return_value(best)
}

/// The result has the first argument's type.
fn apply_bitwise<'a>(args: &[Value<'a>], apply: impl Fn(u64, u64) -> u64) -> CallResult<'a> {
    let result = apply(args[0].as_whole()? as u64, args[1].as_whole()? as u64);
    match args[0] {
        Value::Uint(_) => return_value(Value::Uint(result)),
        _ => return_value(result as i64),
    }
}

fn apply_shift<'a>(args: &[Value<'a>], apply: fn(u64, u32) -> u64) -> CallResult<'a> {
    if args[1].as_whole()? < 0 {
        return return_error("cannot shift by a negative number");
    }
    apply_bitwise(args, |n, distance| apply(n, distance.min(64) as u32))
}
