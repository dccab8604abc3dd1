//! Equality and order of values. Numbers compare by magnitude, exactly, whatever their types.

use std::cmp::Ordering;

use crate::Value;

impl Value<'_> {
    /// Compares two scalars of one kind. Returns `None` for any other pair. NaN is the least
    /// number.
    #[inline]
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        Some(match (*self, *other) {
            (Value::Int(a), Value::Int(b))
            | (Value::Time(a), Value::Time(b))
            | (Value::Duration(a), Value::Duration(b)) => a.cmp(&b),
            (Value::Text(a), Value::Text(b)) => a.as_bytes().cmp(b.as_bytes()),
            (Value::Bytes(a), Value::Bytes(b)) => a.cmp(b),
            (Value::Bool(a), Value::Bool(b)) => a.cmp(&b),
            (Value::Double(a), Value::Double(b)) => {
                a.partial_cmp(&b).unwrap_or(b.is_nan().cmp(&a.is_nan()))
            }
            (Value::Decimal(_), _) | (_, Value::Decimal(_)) => self.compare_as_decimals(other)?,
            (a, Value::Double(b)) => compare_integer_with_double(a.as_whole()?, b),
            (Value::Double(a), b) => compare_integer_with_double(b.as_whole()?, a).reverse(),
            (a, b) => a.as_whole()?.cmp(&b.as_whole()?),
        })
    }

    #[inline(never)]
    fn compare_as_decimals(&self, other: &Value<'_>) -> Option<Ordering> {
        match (self.to_decimal(), other.to_decimal()) {
            (Some(a), Some(b)) => Some(a.cmp(&b)),
            // NaN and the infinities have the same order with every finite number.
            (Some(_), None) => Value::Int(0).compare(other),
            (None, _) => self.compare(&Value::Int(0)),
        }
    }

    /// Compares any two values by an arbitrary but fixed total order.
    #[inline]
    pub fn total_cmp(&self, other: &Value<'_>) -> Ordering {
        self.compare(other).unwrap_or_else(|| self.compare_unordered(other))
    }

    fn compare_unordered(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::List(a), Value::List(b)) => Value::total_cmp_all(a.iter(), b.iter()),
            (Value::Map(a), Value::Map(b)) => Value::total_cmp_all(
                a.collect_sorted_entries().into_iter().flat_map(|(k, v)| [k, v]),
                b.collect_sorted_entries().into_iter().flat_map(|(k, v)| [k, v]),
            ),
            _ => self.type_rank().cmp(&other.type_rank()),
        }
    }

    /// Compares two sequences lexicographically with [`Value::total_cmp`].
    pub fn total_cmp_all<'a, 'b>(
        mut left: impl Iterator<Item = Value<'a>>,
        mut right: impl Iterator<Item = Value<'b>>,
    ) -> Ordering {
        loop {
            match (left.next(), right.next()) {
                (Some(a), Some(b)) => match a.total_cmp(&b) {
                    Ordering::Equal => {}
                    order => return order,
                },
                (a, b) => return a.is_some().cmp(&b.is_some()),
            }
        }
    }

    /// Returns the rank of the value's type in the total order. Only values of equal rank can be
    /// equal; all numbers have one rank.
    #[inline]
    pub fn type_rank(&self) -> u8 {
        match self {
            Value::Null => 0,
            Value::Bool(_) => 1,
            Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::Decimal(_) => 2,
            Value::Text(_) => 3,
            Value::Bytes(_) => 4,
            Value::Time(_) => 5,
            Value::Duration(_) => 6,
            Value::List(_) => 7,
            Value::Map(_) => 8,
        }
    }
}

/// Key equality: `1 == 1.0`, NaN equals itself, and the order of a map's entries is ignored.
impl PartialEq<Value<'_>> for Value<'_> {
    #[inline]
    fn eq(&self, other: &Value<'_>) -> bool {
        match (self, other) {
            (Value::Text(a), Value::Text(b)) => a.as_bytes() == b.as_bytes(),
            _ => self.total_cmp(other).is_eq(),
        }
    }
}

/// Rounding `integer` would make distinct integers above 2^53 equal to the same double.
#[inline]
fn compare_integer_with_double(integer: i128, double: f64) -> Ordering {
    if double.is_nan() {
        return Ordering::Greater;
    }
    let fraction = 0.0.partial_cmp(&double.fract()).unwrap_or(Ordering::Equal);
    integer.cmp(&(double as i128)).then(fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_order_by_exact_magnitude() {
        let ascending = [
            Value::Double(f64::NAN),
            Value::Double(f64::NEG_INFINITY),
            Value::Int(-2),
            Value::Double(-1.5),
            Value::Int(-1),
            Value::Double(9007199254740992.0),
            Value::Int(9007199254740993),
            Value::Uint(u64::MAX),
            Value::Double(1e300),
        ];
        for (i, a) in ascending.iter().enumerate() {
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(a.compare(b), Some(i.cmp(&j)), "{a:?} and {b:?}");
            }
        }
    }

    #[test]
    fn a_string_has_no_order_with_a_number() {
        assert_eq!(Value::from("1").compare(&Value::Int(1)), None);
    }
}
