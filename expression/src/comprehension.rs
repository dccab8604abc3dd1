//! The loops that CEL's macros (`all`, `exists`, `exists_one`, `map`, `filter`) expand to, and `sortBy`.

use cel::common::ast::{ComprehensionExpr, Expr, IdedExpr, LiteralValue};

use super::compile::Compiler;
use super::functions::sort_by_keys;
use super::operators::{evaluate_logical, expect_bool};
use super::scope::{Node, Scope, box_node};
use super::{ExpressionError, Result};
use gale_tuple::Value;

/// The maximum number of iterations in one evaluation. Nested loops multiply, and block the task.
const MAX_ITERATIONS: usize = 20_000_000;

impl Compiler<'_> {
    /// Recognises the macro by its expansion. Following the expansion literally would copy the
    /// list so far at each step.
    pub(super) fn compile_comprehension(&mut self, expanded: &ComprehensionExpr) -> Result<Node> {
        let range = self.compile_node(&expanded.iter_range)?;
        self.locals.push(expanded.iter_var.clone());
        let compiled = match (&expanded.accu_init.expr, get_arguments(&expanded.loop_step)) {
            (Expr::Literal(LiteralValue::Boolean(start)), [_, predicate]) => {
                let predicate = self.compile_node(predicate)?;
                let short_circuit_value = !*start.inner();
                box_node(move |scope| {
                    evaluate_logical(
                        short_circuit_value,
                        iterate_range(scope, &range, |scope| predicate(scope))?,
                    )
                })
            }
            (Expr::Literal(_), [predicate, _, _]) => {
                let predicate = self.compile_node(predicate)?;
                box_node(move |scope| {
                    let matches = iterate_range(scope, &range, |scope| {
                        expect_bool(predicate(scope)?).map(usize::from)
                    })?;
                    Ok((matches.sum::<Result<usize>>()? == 1).into())
                })
            }
            (_, [_, appended]) => self.compile_collector(range, None, appended)?,
            (_, [predicate, append, _]) => match get_arguments(append) {
                [_, appended] => self.compile_collector(range, Some(predicate), appended)?,
                _ => return Err(build_macro_error()),
            },
            _ => return Err(build_macro_error()),
        };
        self.locals.pop();
        // Folding would run it without the variables of the loops around it.
        self.variable_count += 1;
        Ok(compiled)
    }

    /// Compiles `list.sortBy(variable, key)`, which the parser takes for a plain call.
    pub(super) fn compile_sort_by(
        &mut self,
        list: &IdedExpr,
        arguments: &[IdedExpr],
    ) -> Result<Node> {
        let [IdedExpr { expr: Expr::Ident(variable), .. }, key] = arguments else {
            return Err(ExpressionError::new(
                "`sortBy` takes a variable and a key, as in `items.sortBy(item, item.price)`",
            ));
        };
        let list = self.compile_node(list)?;
        let local = self.locals.len();
        self.locals.push(variable.clone());
        let key = self.compile_node(key)?;
        self.locals.pop();
        self.variable_count += 1;
        Ok(box_node(move |scope| {
            let pairs = iterate_range(scope, &list, |scope| {
                let item = scope.locals.borrow()[local];
                Ok((key(scope)?, item))
            })?;
            sort_by_keys(scope, pairs.collect::<Result<_>>()?)
        }))
    }

    fn compile_collector(
        &mut self,
        range: Node,
        predicate: Option<&IdedExpr>,
        appended: &IdedExpr,
    ) -> Result<Node> {
        let Expr::List(appended) = &appended.expr else {
            return Err(build_macro_error());
        };
        let item = self.compile_node(appended.elements.first().ok_or_else(build_macro_error)?)?;
        let predicate = predicate.map(|predicate| self.compile_node(predicate)).transpose()?;
        Ok(box_node(move |scope| {
            let items = iterate_range(scope, &range, |scope| match &predicate {
                Some(predicate) if !expect_bool(predicate(scope)?)? => Ok(None),
                _ => item(scope).map(Some),
            })?;
            scope.alloc_list(items.filter_map(Result::transpose))
        }))
    }
}

fn build_macro_error() -> ExpressionError {
    ExpressionError::new("this macro is not supported")
}

fn get_arguments(call: &IdedExpr) -> &[IdedExpr] {
    match &call.expr {
        Expr::Call(call) => &call.args,
        _ => &[],
    }
}

/// Runs `body` with the loop's variable set to each item of a list, or each key of a map.
fn iterate_range<'a, T>(
    scope: &Scope<'a>,
    range: &Node,
    body: impl Fn(&Scope<'a>) -> T,
) -> Result<impl Iterator<Item = T>> {
    if scope.iteration_count.get() > MAX_ITERATIONS {
        return Err(ExpressionError::new(format!(
            "the expression's loops exceed {MAX_ITERATIONS} iterations"
        )));
    }
    let (values, step) = match range(scope)? {
        Value::List(list) => (list.iter(), 1),
        Value::Map(map) => (map.iter_flattened(), 2),
        other => {
            return Err(ExpressionError::new(format!("cannot loop over {}", other.describe())));
        }
    };
    Ok(values.step_by(step).map(move |item| {
        scope.iteration_count.set(scope.iteration_count.get() + 1);
        scope.locals.borrow_mut().push(item);
        let result = body(scope);
        scope.locals.borrow_mut().pop();
        result
    }))
}
