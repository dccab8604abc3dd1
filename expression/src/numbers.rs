//! Finds divisions whose meaning depends on how a producer printed a number.
//!
//! JSON has one type of number, and many producers print 7.0 as `7`. That is read as an `int`, whose
//! division truncates. A division is therefore valid only if its operand types are known.

use std::collections::BTreeMap;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr};

use super::compile::{convert_literal, get_string_literal, join_qualified_name};
use super::{ExpressionError, Result, parse};
use gale_tuple::Value;

/// The number type of each field, by name. A missing field is [`NumberType::Declared`].
pub type FieldTypes = BTreeMap<String, NumberType>;

/// The static type of the numbers in a value. For a list, it is the type of the items.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum NumberType {
    /// The manifest or user code determines the type, or the value is not a number.
    #[default]
    Declared,
    /// A `double` or a `decimal`.
    Fractional,
    /// An `int` or a `double`, as the producer printed it.
    Untyped,
    /// A map whose keys are known.
    Object(FieldTypes),
}

impl NumberType {
    /// Infers the type of `source` over `fields`. Fails if `source` has an ambiguous division.
    pub fn infer(source: &str, fields: &FieldTypes) -> Result<NumberType> {
        Inference { fields, locals: Vec::new(), depth: 0 }.infer_tree(&parse(source)?)
    }

    /// Returns the type of a value that has either the type `self` or the type `other`.
    pub fn merge(self, other: NumberType) -> NumberType {
        match self == other {
            true => self,
            false if self.has_untyped() || other.has_untyped() => NumberType::Untyped,
            false => NumberType::Declared,
        }
    }

    /// Returns the type of this value as a key, which is an `int` whenever one equals it.
    pub fn into_key_type(self) -> NumberType {
        match self {
            NumberType::Declared => NumberType::Declared,
            NumberType::Fractional | NumberType::Untyped => NumberType::Untyped,
            NumberType::Object(fields) => NumberType::Object(
                fields.into_iter().map(|(name, field)| (name, field.into_key_type())).collect(),
            ),
        }
    }

    fn has_untyped(&self) -> bool {
        match self {
            NumberType::Object(fields) => fields.values().any(NumberType::has_untyped),
            other => *other == NumberType::Untyped,
        }
    }

    /// `key` is `None` if it is computed, or is an index.
    fn select(self, key: Option<&str>) -> NumberType {
        match (self, key) {
            (NumberType::Object(mut fields), Some(key)) => fields.remove(key).unwrap_or_default(),
            (other, _) => other,
        }
    }
}

struct Inference<'a> {
    fields: &'a FieldTypes,
    locals: Vec<(String, NumberType)>,
    depth: usize,
}

impl Inference<'_> {
    fn infer_tree(&mut self, tree: &IdedExpr) -> Result<NumberType> {
        // The compiler rejects an expression that is deeper, and a macro adds a few levels.
        if self.depth > 4 * super::compile::MAX_DEPTH {
            return Ok(NumberType::Declared);
        }
        self.depth += 1;
        let inferred = match &tree.expr {
            Expr::Literal(literal) if matches!(convert_literal(literal), Value::Double(_)) => {
                NumberType::Fractional
            }
            Expr::Ident(name) => {
                let local = self
                    .locals
                    .iter()
                    .rfind(|(local, _)| local == name)
                    .map(|(_, number_type)| number_type);
                local.or(self.fields.get(name)).cloned().unwrap_or_default()
            }
            Expr::Select(select) if !select.test => {
                let locals: Vec<_> = self.locals.iter().map(|(name, _)| name.clone()).collect();
                match join_qualified_name(select, &locals).and_then(|name| self.fields.get(&name)) {
                    Some(number_type) => number_type.clone(),
                    None => self.infer_tree(&select.operand)?.select(Some(&select.field)),
                }
            }
            Expr::Call(call) => self.infer_call(call)?,
            Expr::List(list) => merge_all(self.infer_all(&list.elements)?),
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some(&entry.value),
                    EntryExpr::StructField(_) => None,
                });
                merge_all(self.infer_all(entries)?)
            }
            Expr::Comprehension(comprehension) => {
                let item = self.infer_tree(&comprehension.iter_range)?;
                self.locals.push((comprehension.iter_var.clone(), item));
                let step = self.infer_tree(&comprehension.loop_step)?;
                self.locals.pop();
                step
            }
            _ => NumberType::Declared,
        };
        self.depth -= 1;
        Ok(inferred)
    }

    fn infer_all<'t>(
        &mut self,
        trees: impl IntoIterator<Item = &'t IdedExpr>,
    ) -> Result<Vec<NumberType>> {
        trees.into_iter().map(|tree| self.infer_tree(tree)).collect()
    }

    fn infer_call(&mut self, call: &CallExpr) -> Result<NumberType> {
        let is_name = |tree: &IdedExpr, name: &str| matches!(&tree.expr, Expr::Ident(found) if found == name && !self.fields.contains_key(name));
        if let ("_[_]", [container, key]) = (call.func_name.as_str(), &call.args[..])
            && is_name(container, "fields")
        {
            return Ok(get_string_literal(key)
                .and_then(|key| self.fields.get(key))
                .cloned()
                .unwrap_or_default());
        }
        if let ("sortBy", Some(list), [variable, key]) =
            (call.func_name.as_str(), &call.target, &call.args[..])
            && let Expr::Ident(variable) = &variable.expr
        {
            let item = self.infer_tree(list)?;
            self.locals.push((variable.clone(), item.clone()));
            self.infer_tree(key)?;
            self.locals.pop();
            return Ok(item);
        }
        let target = call.target.as_deref().filter(|target| !is_name(target, "math"));
        let mut operands = self.infer_all(target.into_iter().chain(&call.args))?;
        Ok(match (call.func_name.as_str(), &call.args[..]) {
            ("_+_" | "_-_" | "_*_" | "_/_", _) if operands.contains(&NumberType::Fractional) => {
                NumberType::Fractional
            }
            ("_/_", _) if operands.iter().any(NumberType::has_untyped) => {
                return Err(ExpressionError::new(
                    "this divides a number that has no declared type, and `7 / 2` is 3 while `7.0 / 2` is 3.5; write `double(a) / b` or `decimal(a) / b` for a fraction, `int(a) / int(b)` to truncate, or declare the field's type in `decode.types`",
                ));
            }
            ("_[_]", [_, key]) => operands.swap_remove(0).select(get_string_literal(key)),
            ("_?_:_", _) => merge_all(operands.split_off(1)),
            ("double" | "decimal" | "ceil" | "floor" | "round" | "trunc", _)
            | ("sqrt" | "log" | "exp" | "pow" | "avg" | "stddev" | "approxPercentile", _) => {
                NumberType::Fractional
            }
            ("parse", _) => NumberType::Untyped,
            ("sort" | "reverse" | "slice" | "distinct" | "value", _)
            | ("first" | "last" | "minBy" | "maxBy", _) => {
                operands.into_iter().next().unwrap_or_default()
            }
            // The last four are an aggregate's functions.
            (
                "_+_" | "_-_" | "_*_" | "-_" | "dyn" | "abs" | "sign" | "greatest" | "least"
                | "orValue" | "sum" | "min" | "max" | "list",
                _,
            ) => merge_all(operands),
            _ => NumberType::Declared,
        })
    }
}

fn merge_all(types: Vec<NumberType>) -> NumberType {
    types.into_iter().reduce(NumberType::merge).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_division_that_depends_on_an_untyped_number_is_rejected() {
        let mut fields = FieldTypes::from([
            ("price".into(), NumberType::Untyped),
            ("a.b".into(), NumberType::Untyped),
            ("rate".into(), NumberType::Fractional),
            ("n".into(), NumberType::Declared),
        ]);
        fields.insert("order".into(), NumberType::Object(fields.clone()));
        for source in [
            "n / 2",
            "price / 2.0",
            "price / rate",
            "double(price) / 2",
            "int(price) / 2",
            "price * 1.5 / n",
            "order.n / 2",
            "size(price) / 2",
            "math.floor(price) / 2",
            "price % 2",
            "math.pow(price, 2) / 2",
            "maxBy(n, price) / 2",
        ] {
            assert!(NumberType::infer(source, &fields).is_ok(), "{source}");
        }
        for source in [
            "price / 2",
            "n / price",
            "(price + 1) / 2",
            "a.b / 2",
            "fields['a.b'] / 2",
            "order.price / 2",
            "price.x[0] / 2",
            "price.map(x, x / 2)",
            "price.filter(x, x > 0)[0] / 2",
            "sum(price / 2)",
            "(n > 0 ? price : 0.5) / 2",
            "math.abs(price) / 2",
            "double(price / 2)",
            "json.parse(n).a / 2",
            "price.sortBy(x, x / 2)",
            "price.sort()[0] / 2",
            "last(price) / 2",
        ] {
            assert!(NumberType::infer(source, &fields).is_err(), "{source}");
        }
    }
}
