//! CEL's operators.

use std::cmp::Ordering;

use super::scope::{Node, Scope, box_node};
use super::{ExpressionError, Result};
use gale_tuple::Value;
use gale_tuple::decimal::divide_decimals;

/// Compiles an operator. `int_literal` is the value of the last operand if it is an `int` literal,
/// which is common enough to specialize.
pub(super) fn compile(
    operator: &str,
    operands: Vec<Node>,
    int_literal: Option<i64>,
) -> Result<Node> {
    let mut operands = operands.into_iter();
    let mut next = || operands.next().ok_or_else(|| ExpressionError::new("an operand is missing"));
    let a = next()?;
    Ok(match operator {
        "!_" => box_node(move |scope| Ok((!expect_bool(a(scope)?)?).into())),
        "-_" => box_node(move |scope| negate(scope, a(scope)?)),
        "_?_:_" => {
            let then = next()?;
            let otherwise = next()?;
            box_node(
                move |scope| if expect_bool(a(scope)?)? { then(scope) } else { otherwise(scope) },
            )
        }
        "_&&_" => compile_logical(false, [a, next()?]),
        "_||_" => compile_logical(true, [a, next()?]),
        "_==_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| Ok(are_equal(a, b)?.into()),
        ),
        "_!=_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| Ok((!are_equal(a, b)?).into()),
        ),
        "_<_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| compare_values(a, b, Ordering::is_lt),
        ),
        "_<=_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| compare_values(a, b, Ordering::is_le),
        ),
        "_>_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| compare_values(a, b, Ordering::is_gt),
        ),
        "_>=_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |_, a, b| compare_values(a, b, Ordering::is_ge),
        ),
        "_+_" => compile_binary(a, next()?, int_literal, add),
        "_-_" => compile_binary(a, next()?, int_literal, subtract),
        "_*_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |scope, a, b| apply_arithmetic(scope, '*', a, b),
        ),
        "_/_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |scope, a, b| apply_arithmetic(scope, '/', a, b),
        ),
        "_%_" => compile_binary(
            a,
            next()?,
            int_literal,
            #[inline(always)]
            |scope, a, b| apply_arithmetic(scope, '%', a, b),
        ),
        "_[_]" => compile_binary(a, next()?, int_literal, |_, a, b| get_element(a, b)),
        "@in" => compile_binary(a, next()?, int_literal, |_, a, b| contains(b, a)),
        _ => {
            return Err(ExpressionError::new(format!(
                "the operator `{operator}` is not supported"
            )));
        }
    })
}

fn compile_binary(
    left: Node,
    right: Node,
    int_literal: Option<i64>,
    apply: impl for<'a> Fn(&Scope<'a>, Value<'a>, Value<'a>) -> Result<Value<'a>> + Send + 'static,
) -> Node {
    match int_literal {
        Some(n) => box_node(move |scope| apply(scope, left(scope)?, Value::Int(n))),
        None => box_node(move |scope| apply(scope, left(scope)?, right(scope)?)),
    }
}

fn compile_logical(short_circuit_value: bool, operands: [Node; 2]) -> Node {
    box_node(move |scope| {
        evaluate_logical(short_circuit_value, operands.iter().map(|operand| operand(scope)))
    })
}

/// Evaluates `||` if `short_circuit_value` is true, and `&&` otherwise. As in CEL, a
/// short-circuiting operand suppresses the error of another.
#[inline]
pub(super) fn evaluate_logical<'a>(
    short_circuit_value: bool,
    operands: impl Iterator<Item = Result<Value<'a>>>,
) -> Result<Value<'a>> {
    let mut outcome = Ok(Value::Bool(!short_circuit_value));
    for operand in operands {
        match operand.and_then(expect_bool) {
            Ok(value) if value == short_circuit_value => return Ok(short_circuit_value.into()),
            Err(error) if outcome.is_ok() => outcome = Err(error),
            _ => {}
        }
    }
    outcome
}

#[inline]
pub(super) fn expect_bool(value: Value<'_>) -> Result<bool> {
    match value {
        Value::Bool(b) => Ok(b),
        other => {
            Err(ExpressionError::new(format!("expected true or false, not {}", other.describe())))
        }
    }
}

#[cold]
pub(super) fn build_comparison_error(a: Value<'_>, b: Value<'_>) -> ExpressionError {
    ExpressionError::new(format!("cannot compare {} with {}", a.describe(), b.describe()))
}

#[inline(always)]
fn are_equal(a: Value<'_>, b: Value<'_>) -> Result<bool> {
    if let (Value::Int(a), Value::Int(b)) = (a, b) {
        return Ok(a == b);
    }
    if a.type_rank() != b.type_rank() && !a.is_null() && !b.is_null() {
        return Err(build_comparison_error(a, b));
    }
    Ok(a == b && !contains_nan(a))
}

#[inline]
fn contains_nan(value: Value<'_>) -> bool {
    match value {
        Value::List(list) => list.iter().any(contains_nan),
        Value::Map(map) => map.iter().any(|(_, value)| contains_nan(value)),
        _ => value.is_nan(),
    }
}

#[inline]
fn compare_values<'a>(
    a: Value<'a>,
    b: Value<'a>,
    predicate: impl Fn(Ordering) -> bool,
) -> Result<Value<'a>> {
    let order = a.compare(&b).ok_or_else(|| build_comparison_error(a, b))?;
    Ok((predicate(order) && !a.is_nan() && !b.is_nan()).into())
}

fn contains<'a>(container: Value<'a>, item: Value<'a>) -> Result<Value<'a>> {
    /// Fails only if no member has a type that is comparable with `item`.
    fn search_members<'a>(
        members: impl Iterator<Item = Value<'a>>,
        item: Value<'a>,
    ) -> Result<Value<'a>> {
        let mut has_comparable = item.is_null();
        let mut other = None;
        for member in members.filter(|member| !member.is_null() || item.is_null()) {
            if member.type_rank() != item.type_rank() {
                other = Some(member);
            } else if are_equal(member, item)? {
                return Ok(true.into());
            } else {
                has_comparable = true;
            }
        }
        match other {
            Some(member) if !has_comparable => Err(build_comparison_error(item, member)),
            _ => Ok(false.into()),
        }
    }
    match container {
        Value::List(list) => search_members(list.iter(), item),
        Value::Map(map) => search_members(map.iter().map(|(key, _)| key), item),
        _ => Err(ExpressionError::new(format!(
            "`in` needs a list or a map, not {}",
            container.describe()
        ))),
    }
}

pub(super) fn get_element<'a>(container: Value<'a>, key: Value<'_>) -> Result<Value<'a>> {
    let index = || match key {
        Value::Double(n) if n.fract() == 0.0 && n >= 0.0 => Some(n as usize),
        _ => key.as_whole()?.try_into().ok(),
    };
    let found = match container {
        Value::Map(map) => map.get(key),
        Value::List(list) => index().and_then(|index| list.iter().nth(index)),
        _ => None,
    };
    found.ok_or_else(|| {
        ExpressionError::new(format!("there is no {key} in {}", container.describe()))
    })
}

pub(super) fn build_overflow_error() -> ExpressionError {
    ExpressionError::new("the result is out of range")
}

fn negate<'a>(scope: &Scope<'a>, value: Value<'a>) -> Result<Value<'a>> {
    match value {
        Value::Int(n) => n.checked_neg().map(Value::Int).ok_or_else(build_overflow_error),
        Value::Duration(n) => n.checked_neg().map(Value::Duration).ok_or_else(build_overflow_error),
        Value::Double(n) => Ok(Value::Double(-n)),
        Value::Decimal(decimal) => scope.alloc_decimal(&-decimal.to_big_decimal()),
        _ => Err(ExpressionError::new(format!("cannot negate {}", value.describe()))),
    }
}

pub(super) fn check_timestamp<'a>(micros: Option<i64>) -> Result<Value<'a>> {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;
    micros
        .filter(|micros| YEARS_1_TO_9999.contains(micros))
        .map(Value::Time)
        .ok_or_else(build_overflow_error)
}

#[inline]
fn add<'a>(scope: &Scope<'a>, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => {
            a.concat_with(b, |a, b| scope.concat(a, b)).map(Value::Text)
        }
        (Value::Bytes(a), Value::Bytes(b)) => Ok(Value::Bytes(scope.concat(a, b)?)),
        (Value::List(a), Value::List(b)) => {
            a.concat_with(b, |a, b| scope.concat(a, b)).map(Value::List)
        }
        (Value::Time(a), Value::Duration(b)) | (Value::Duration(a), Value::Time(b)) => {
            check_timestamp(a.checked_add(b))
        }
        (Value::Duration(a), Value::Duration(b)) => {
            a.checked_add(b).map(Value::Duration).ok_or_else(build_overflow_error)
        }
        _ => apply_arithmetic(scope, '+', a, b),
    }
}

#[inline]
fn subtract<'a>(scope: &Scope<'a>, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    match (a, b) {
        (Value::Time(a), Value::Duration(b)) => check_timestamp(a.checked_sub(b)),
        (Value::Time(a), Value::Time(b)) | (Value::Duration(a), Value::Duration(b)) => {
            a.checked_sub(b).map(Value::Duration).ok_or_else(build_overflow_error)
        }
        _ => apply_arithmetic(scope, '-', a, b),
    }
}

#[inline(always)]
fn apply_arithmetic<'a>(
    scope: &Scope<'a>,
    operator: char,
    a: Value<'a>,
    b: Value<'a>,
) -> Result<Value<'a>> {
    if let (Value::Int(x), Value::Int(y @ 1..)) = (a, b) {
        let exact = match operator {
            '+' => x.checked_add(y),
            '-' => x.checked_sub(y),
            '*' => x.checked_mul(y),
            '/' => Some(x / y),
            _ => Some(x % y),
        };
        return exact.map(Value::Int).ok_or_else(build_overflow_error);
    }
    apply_general_arithmetic(scope, operator, a, b)
}

fn apply_general_arithmetic<'a>(
    scope: &Scope<'a>,
    operator: char,
    a: Value<'a>,
    b: Value<'a>,
) -> Result<Value<'a>> {
    if let (Some(x), Some(y)) = (a.as_whole(), b.as_whole()) {
        let exact = match operator {
            '+' => Some(x + y),
            '-' => Some(x - y),
            '*' => x.checked_mul(y),
            _ if y == 0 => return Err(ExpressionError::new("division by zero")),
            '/' => Some(x / y),
            _ => Some(x % y),
        };
        let result = match (a, b) {
            (Value::Int(_), Value::Int(_)) => exact.and_then(|n| n.try_into().ok()).map(Value::Int),
            (Value::Uint(_), Value::Uint(_)) => {
                exact.and_then(|n| n.try_into().ok()).map(Value::Uint)
            }
            _ => exact.and_then(Value::whole),
        };
        return result.ok_or_else(build_overflow_error);
    }
    if (matches!(a, Value::Decimal(_)) || matches!(b, Value::Decimal(_)))
        && let (Some(x), Some(y)) = (a.to_decimal(), b.to_decimal())
    {
        let result = match operator {
            '+' => Some(x + y),
            '-' => Some(x - y),
            '*' => Some(x * y),
            '/' => divide_decimals(&x, &y),
            _ => (y != 0).then(|| x % y),
        };
        return scope
            .alloc_decimal(&result.ok_or_else(|| ExpressionError::new("division by zero"))?);
    }
    match (operator, a.as_double(), b.as_double()) {
        ('+', Some(x), Some(y)) => Ok((x + y).into()),
        ('-', Some(x), Some(y)) => Ok((x - y).into()),
        ('*', Some(x), Some(y)) => Ok((x * y).into()),
        ('/', Some(x), Some(y)) => Ok((x / y).into()),
        _ => Err(ExpressionError::new(format!(
            "cannot do {} {operator} {}",
            a.describe(),
            b.describe()
        ))),
    }
}
