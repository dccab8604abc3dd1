//! Dynamically typed values, borrowed from the buffer that holds them.

use std::fmt;

use crate::{Decimal, Text, Tuple, Values};

/// A dynamically typed value, such as one field of a tuple.
#[derive(Clone, Copy, Debug)]
// With a narrower tag, a copy reads across several recent writes, which stalls the processor.
#[repr(u64)]
pub enum Value<'a> {
    /// The null value.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int`.
    Int(i64),
    /// A `uint`.
    Uint(u64),
    /// A `double`.
    Double(f64),
    /// A `decimal`.
    Decimal(Decimal<'a>),
    /// A `string`.
    Text(Text<'a>),
    /// A byte string, which need not be UTF-8.
    Bytes(&'a [u8]),
    /// A `timestamp`, in microseconds since the Unix epoch.
    Time(i64),
    /// A `duration`, in microseconds.
    Duration(i64),
    /// A `list`.
    List(List<'a>),
    /// A `map`.
    Map(Map<'a>),
}

impl<'a> Value<'a> {
    /// Returns the CEL name of the value's type.
    pub fn type_name(&self) -> &'static str {
        match self {
            Value::Null => "null",
            Value::Bool(_) => "bool",
            Value::Int(_) => "int",
            Value::Uint(_) => "uint",
            Value::Double(_) => "double",
            Value::Decimal(_) => "decimal",
            Value::Text(_) => "string",
            Value::Bytes(_) => "bytes",
            Value::Time(_) => "timestamp",
            Value::Duration(_) => "duration",
            Value::List(_) => "list",
            Value::Map(_) => "map",
        }
    }

    /// Returns whether the value is [`Value::Null`].
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// Returns whether the value is the double NaN.
    #[inline]
    pub fn is_nan(&self) -> bool {
        matches!(self, Value::Double(n) if n.is_nan())
    }

    /// Returns whether the value is an `int`, a `uint`, a `double` or a `decimal`.
    #[inline]
    pub fn is_number(&self) -> bool {
        matches!(self, Value::Int(_) | Value::Uint(_) | Value::Double(_) | Value::Decimal(_))
    }

    /// Returns the content of a `string`. See [`Text::as_str`] for the cost.
    #[inline]
    pub fn as_str(&self) -> Option<&'a str> {
        match self {
            Value::Text(text) => Some(text.as_str()),
            _ => None,
        }
    }

    /// Returns a `timestamp` as microseconds since the Unix epoch.
    #[inline]
    pub fn as_time(&self) -> Option<i64> {
        if let Value::Time(micros) = *self { Some(micros) } else { None }
    }

    /// Returns an `int`. Other numeric types are not converted.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        if let Value::Int(n) = *self { Some(n) } else { None }
    }

    /// Returns the content of `bytes` or of a `string`.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Value::Bytes(bytes) | Value::Text(Text(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// Returns an `int` or a `uint`, widened to `i128`.
    #[inline]
    pub fn as_whole(&self) -> Option<i128> {
        match *self {
            Value::Int(n) => Some(n.into()),
            Value::Uint(n) => Some(n.into()),
            _ => None,
        }
    }

    /// Converts any number to the nearest double.
    #[inline]
    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Value::Int(n) => Some(n as f64),
            Value::Uint(n) => Some(n as f64),
            Value::Double(n) => Some(n),
            Value::Decimal(decimal) => Some(decimal.to_double()),
            _ => None,
        }
    }

    /// Returns a `string` if `bytes` are UTF-8, and `bytes` otherwise.
    pub fn text_or_bytes(bytes: &'a [u8]) -> Self {
        Text::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text)
    }

    /// Returns an `int` if `n` fits in one, or else a `uint` if it fits in that.
    #[inline]
    pub fn whole(n: i128) -> Option<Self> {
        (i64::try_from(n).map(Value::Int)).or_else(|_| u64::try_from(n).map(Value::Uint)).ok()
    }

    /// Returns the value at a dotted `path` in a map. A key that contains the dots takes
    /// precedence.
    pub fn find_nested(&self, path: &str) -> Option<Value<'a>> {
        let Value::Map(map) = self else { return None };
        let find_within = |(dot, _)| map.get(path[..dot].into())?.find_nested(&path[dot + 1..]);
        map.get(path.into()).or_else(|| path.rmatch_indices('.').find_map(find_within))
    }

    /// Returns the type and the truncated JSON of the value, for an error message.
    pub fn describe(&self) -> String {
        const MAX_JSON_LENGTH: usize = 60;
        if self.is_null() {
            return "null".into();
        }
        let mut json = self.to_string();
        if json.len() > MAX_JSON_LENGTH {
            json.truncate(json.floor_char_boundary(MAX_JSON_LENGTH));
            json.push('…');
        }
        format!("{} {json}", self.type_name())
    }
}

/// Formats the value as JSON.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Value::Text(Text(text.as_bytes()))
    }
}

impl From<i64> for Value<'_> {
    #[inline]
    fn from(n: i64) -> Self {
        Value::Int(n)
    }
}

impl From<f64> for Value<'_> {
    #[inline]
    fn from(n: f64) -> Self {
        Value::Double(n)
    }
}

impl From<bool> for Value<'_> {
    #[inline]
    fn from(b: bool) -> Self {
        Value::Bool(b)
    }
}

/// A sequence of values.
#[derive(Clone, Copy)]
pub struct List<'a>(pub(crate) &'a [u8]);

impl<'a> List<'a> {
    /// Appends `other`. `concat` must return its two arguments, joined in that order.
    pub fn concat_with<E>(
        self,
        other: Self,
        concat: impl FnOnce(&'a [u8], &'a [u8]) -> Result<&'a [u8], E>,
    ) -> Result<Self, E> {
        concat(self.0, other.0).map(List)
    }

    /// Returns the items as the fields of a tuple.
    #[inline]
    pub fn as_tuple(&self) -> Tuple<'a> {
        Tuple::new(self.0)
    }

    /// Returns an iterator over the items.
    #[inline]
    pub fn iter(&self) -> Values<'a> {
        Values::new(self.0)
    }
}

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A sequence of key-value pairs with unique keys, in insertion order.
#[derive(Clone, Copy)]
pub struct Map<'a>(pub(crate) &'a [u8]);

impl<'a> Map<'a> {
    /// Returns the keys and values in alternation.
    #[inline]
    pub fn iter_flattened(&self) -> Values<'a> {
        Values::new(self.0)
    }

    /// Returns an iterator over the key-value pairs.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
        let mut values = Values::new(self.0);
        std::iter::from_fn(move || Some((values.next()?, values.next()?)))
    }

    /// Returns the value of `key`, by linear search.
    #[inline]
    pub fn get(&self, key: Value<'_>) -> Option<Value<'a>> {
        let Value::Text(Text(name)) = key else {
            return self.iter().find(|(k, _)| *k == key).map(|(_, value)| value);
        };
        // Most keys are field names, which need no conversion, and other entries need no decoding.
        let mut values = self.iter_flattened();
        while !matches!(values.next()?, Value::Text(Text(candidate)) if candidate == name) {
            values.next_encoded()?;
        }
        values.next()
    }

    pub(crate) fn collect_sorted_entries(&self) -> Vec<(Value<'a>, Value<'a>)> {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_by(|a, b| a.0.total_cmp(&b.0));
        entries
    }
}

impl fmt::Debug for Map<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
