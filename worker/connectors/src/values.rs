//! Computes the values that a connector needs from a tuple.

use std::borrow::Cow;

use anyhow::Result;
use gale_expression::Expression;
use gale_spi::BadTuple;
use gale_topology::graph::{DeleteCodec, Stream};
use gale_tuple::{Tuple, Value};

/// An expression, with the name of its setting for errors.
pub(crate) struct NamedExpression {
    pub name: String,
    expression: Expression,
}

impl NamedExpression {
    pub fn compile(name: &str, source: &str, input: &Stream) -> Result<Self> {
        Ok(NamedExpression {
            name: name.into(),
            expression: Expression::compile(source, &input.fields)?,
        })
    }

    pub fn compile_optional(
        name: &str,
        source: &Option<String>,
        input: &Stream,
    ) -> Result<Option<Self>> {
        source.as_ref().map(|source| NamedExpression::compile(name, source, input)).transpose()
    }

    pub fn compile_all<'s>(
        sources: impl IntoIterator<Item = (&'s String, &'s String)>,
        input: &Stream,
    ) -> Result<Vec<Self>> {
        sources
            .into_iter()
            .map(|(name, source)| NamedExpression::compile(name, source, input))
            .collect()
    }

    pub fn eval<'a>(&'a mut self, tuple: Tuple<'a>) -> Result<Value<'a>, BadTuple> {
        self.eval_checked(tuple, |_| true)
    }

    /// Evaluates the expression, and fails unless the value passes `is_valid`.
    pub fn eval_checked<'a>(
        &'a mut self,
        tuple: Tuple<'a>,
        is_valid: impl Fn(Value<'_>) -> bool,
    ) -> Result<Value<'a>, BadTuple> {
        let value =
            self.expression.eval(tuple).map_err(|error| format!("{}: {error}", self.name))?;
        if is_valid(value) {
            Ok(value)
        } else {
            Err(format!("{} cannot be {}", self.name, value.describe()).into())
        }
    }
}

/// Returns the codec of a sink's input if `tuple` is a delete.
pub(crate) fn match_delete<'c>(
    codec: &'c Option<DeleteCodec>,
    tuple: Tuple<'_>,
) -> Option<&'c DeleteCodec> {
    codec.as_ref().filter(|codec| codec.is_delete(tuple))
}

/// Returns text unchanged, and any other value as JSON without the quotes of a string.
pub(crate) fn format_plain_text<'a>(value: Value<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if let Value::Text(text) = value {
        return text.as_bytes();
    }
    scratch.clear();
    // Neither a `Vec` nor the serialization of a value can fail.
    let _ = serde_json::to_writer(&mut *scratch, &value);
    match &scratch[..] {
        [b'"', content @ .., b'"'] => content,
        json => json,
    }
}

/// As [`format_plain_text`], but returns bytes unchanged too.
pub(crate) fn to_plain_bytes(value: Value<'_>) -> Cow<'_, [u8]> {
    value
        .as_bytes()
        .map_or_else(|| format_plain_text(value, &mut Vec::new()).to_vec().into(), Cow::Borrowed)
}
