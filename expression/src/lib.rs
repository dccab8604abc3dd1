//! CEL expressions, compiled once into closures over field slots.
//!
//! Gale departs from CEL in two ways: `int` and `double` mix in arithmetic, and comparing values of
//! different kinds is an error unless one is null.
//!
//! ```
//! use gale_expression::Expression;
//! use gale_tuple::{BatchBuilder, Value};
//!
//! let mut slow = Expression::compile("millis > 2.5", &["millis".into()]).unwrap();
//! let mut rows = BatchBuilder::default();
//! rows.push(&[3.into()]);
//! assert_eq!(slow.eval(rows.iter().next().unwrap()).unwrap(), Value::Bool(true));
//! ```

#![deny(missing_docs)]

mod compile;
mod comprehension;
mod functions;
mod numbers;
mod operators;
mod scope;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bumpalo::Bump;
use cel::common::ast::operators::ADD;
use cel::common::ast::{Expr, IdedExpr, LiteralValue};
use parking_lot::Mutex;

use self::compile::Compiler;
pub use self::numbers::{FieldTypes, NumberType};
use self::scope::{Node, Scope};
use gale_tuple::{Tuple, Value};

/// The maximum length of an expression, in bytes.
pub const MAX_SOURCE_LENGTH: usize = 16 << 10;

/// An error in compiling an expression, or in evaluating it on a tuple.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ExpressionError(Box<str>);

impl ExpressionError {
    #[cold]
    fn new(message: impl std::fmt::Display) -> Self {
        ExpressionError(message.to_string().into())
    }
}

type Result<T> = std::result::Result<T, ExpressionError>;

/// A compiled expression, for tuples of one stream.
pub struct Expression {
    root: Node,
    field: Option<usize>,
    constants: Vec<u8>,
    /// The memory of the values that the latest evaluation computed.
    arena: Bump,
    slots: Vec<usize>,
    is_deterministic: bool,
}

impl Expression {
    /// Compiles `source` for tuples that have `fields`.
    pub fn compile(source: &str, fields: &[String]) -> Result<Self> {
        Self::from_tree(&parse(source)?, fields)
    }

    fn from_tree(tree: &IdedExpr, fields: &[String]) -> Result<Self> {
        let mut compiler = Compiler::new(fields);
        let root = compiler.compile_node(tree)?;
        let Compiler { constants, slots, is_deterministic, .. } = compiler;
        let field = slots.first().copied().filter(|_| matches!(tree.expr, Expr::Ident(_)));
        Ok(Expression { root, field, constants, arena: Bump::new(), slots, is_deterministic })
    }

    /// Evaluates the expression on `tuple`. The value is valid until the next evaluation.
    #[inline(always)]
    pub fn eval<'a>(&'a mut self, tuple: Tuple<'a>) -> Result<Value<'a>> {
        self.arena.reset();
        (self.root)(&Scope::new(tuple, &self.constants, &self.arena))
    }

    /// Returns the slot of the field if the expression is only a reference to one field.
    pub fn field_slot(&self) -> Option<usize> {
        self.field
    }

    /// Returns the fields whose values are embedded in the value of `source`, so that equal results
    /// imply equal fields: a field itself, its `string()`, the items of a list, and the operands of
    /// a concatenation.
    pub fn find_embedded_fields(source: &str) -> Vec<String> {
        fn is_text(tree: &IdedExpr) -> bool {
            match &tree.expr {
                Expr::Literal(literal) => matches!(literal, LiteralValue::String(_)),
                Expr::Call(call) if call.func_name == ADD => call.args.iter().any(is_text),
                Expr::Call(call) => call.func_name == "string",
                _ => false,
            }
        }
        /// `is_concatenated` is whether `tree` is an operand of a concatenation.
        fn collect_fields(tree: &IdedExpr, is_concatenated: bool) -> Vec<String> {
            let (parts, is_concatenated) = match &tree.expr {
                Expr::Ident(name) => return vec![name.clone()],
                Expr::List(list) => (&list.elements, false),
                Expr::Call(call) if call.func_name == "string" => (&call.args, false),
                Expr::Call(call) if call.func_name == ADD && (is_concatenated || is_text(tree)) => {
                    (&call.args, true)
                }
                _ => return Vec::new(),
            };
            parts.iter().flat_map(|part| collect_fields(part, is_concatenated)).collect()
        }
        parse(source).map_or(Vec::new(), |tree| collect_fields(&tree, false))
    }

    /// Returns the slots of the fields that the expression reads.
    pub fn slots(&self) -> &[usize] {
        &self.slots
    }

    /// Returns whether the value depends only on the fields in [`Expression::slots`], and not on
    /// the clock.
    pub fn is_deterministic(&self) -> bool {
        self.is_deterministic
    }
}

/// A call such as `sum(price * 2)`, whose function is defined by the caller and not by CEL.
pub struct Call {
    /// The function's name.
    pub function: String,
    arguments: Vec<IdedExpr>,
}

impl Call {
    /// Parses `source`. Returns `None` if it is an expression other than a function call.
    pub fn parse(source: &str) -> Result<Option<Call>> {
        Ok(match parse(source)?.expr {
            Expr::Call(call)
                if call.target.is_none() && call.func_name.starts_with(char::is_alphabetic) =>
            {
                Some(Call { function: call.func_name, arguments: call.args })
            }
            _ => None,
        })
    }

    /// Returns the number of arguments.
    pub fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    /// Returns the argument at `index` if it is a literal number.
    pub fn get_number_literal(&self, index: usize) -> Option<f64> {
        compile::get_literal(self.arguments.get(index)?)?.as_double()
    }

    /// Compiles each argument for tuples that have `fields`.
    pub fn compile_arguments(&self, fields: &[String]) -> Result<Vec<Expression>> {
        self.arguments.iter().map(|tree| Expression::from_tree(tree, fields)).collect()
    }
}

/// Parses `source` through a cache: the parser is slow, and every task compiles the same
/// expressions.
fn parse(source: &str) -> Result<IdedExpr> {
    const CACHE_CAPACITY: usize = 2048;
    static PARSE_CACHE: Mutex<BTreeMap<String, Result<IdedExpr>>> = Mutex::new(BTreeMap::new());
    if source.len() > MAX_SOURCE_LENGTH {
        return Err(ExpressionError::new(format!(
            "the expression is longer than {MAX_SOURCE_LENGTH} bytes"
        )));
    }
    let mut parsed = PARSE_CACHE.lock();
    if parsed.len() == CACHE_CAPACITY {
        parsed.clear();
    }
    parsed.entry(source.into()).or_insert_with(|| parse_uncached(source)).clone()
}

fn parse_uncached(source: &str) -> Result<IdedExpr> {
    /// The parser recurses some ten large frames deep for each bracket.
    const STACK_SIZE: usize = 64 << 20;
    const HINTS: [(&str, &str); 6] = [
        ("(*)", "; write `count()`"),
        (" and ", "; write `&&` for and"),
        (" or ", "; write `||` for or"),
        (" = ", "; write `==` to compare"),
        ("has(", "; `has` is for a key inside a field, so test a field itself with `!= null`"),
        ("\\", "; write r'…' for text with backslashes"),
    ];
    let parse = || {
        cel::parser::Parser::new().parse(source).map_err(|failure| match failure.errors.first() {
            // The `cel` crate has no error kind for this, and its message is a debug dump.
            Some(error) if error.msg.contains("Recursion limit of 96") => {
                "the expression nests over 96 deep".to_string()
            }
            Some(error) => {
                let hint = HINTS
                    .iter()
                    .find(|(fragment, _)| source.contains(fragment))
                    .map_or("", |(_, hint)| hint);
                format!("not valid CEL at column {}: {}{hint}", error.pos.1, error.msg)
            }
            None => "not valid CEL".into(),
        })
    };
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, parse);
        let parsed = parser.map_err(ExpressionError::new)?.join();
        parsed.unwrap_or_else(|_| Err("not valid CEL".into())).map_err(ExpressionError::new)
    })
}
