//! Compiles the parser's syntax tree to closures, with name resolution and constant folding.

use bumpalo::Bump;
use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, MapExpr, SelectExpr};

use super::operators::{self, get_element};
use super::scope::{Node, Scope, box_node};
use super::{ExpressionError, Result, functions};
use gale_tuple::{Tuple, Value, Writer, format_suggestion};

pub(super) const MAX_DEPTH: usize = 100;

/// The maximum size of the folded constants, in bytes. They are computed and retained wherever a
/// manifest is validated, including in the operator.
const MAX_CONSTANTS_SIZE: usize = 1 << 20;

pub(super) struct Compiler<'f> {
    fields: &'f [String],
    pub constants: Vec<u8>,
    pub slots: Vec<usize>,
    /// The comprehension variables in scope, in the order of [`Scope::locals`].
    pub locals: Vec<String>,
    /// The number of compiled nodes whose value can differ between evaluations.
    pub variable_count: usize,
    /// Whether no compiled node calls `now`.
    pub is_deterministic: bool,
    depth: usize,
}

impl<'f> Compiler<'f> {
    pub fn new(fields: &'f [String]) -> Self {
        let (constants, slots, locals) = Default::default();
        Compiler {
            fields,
            constants,
            slots,
            locals,
            variable_count: 0,
            is_deterministic: true,
            depth: 0,
        }
    }

    pub fn compile_node(&mut self, tree: &IdedExpr) -> Result<Node> {
        if self.depth == MAX_DEPTH {
            return Err(ExpressionError::new(format!(
                "the expression nests over {MAX_DEPTH} deep"
            )));
        }
        let variable_count = self.variable_count;
        self.depth += 1;
        let compiled = match &tree.expr {
            Expr::Literal(literal) => Ok(self.compile_constant(convert_literal(literal))),
            Expr::Ident(name) => self.compile_identifier(name),
            Expr::Select(select) => self.compile_select(select),
            Expr::Call(call) => self.compile_call(call),
            Expr::List(list) => (self.compile_nodes(&list.elements)).map(|items| {
                box_node(move |scope| scope.alloc_list(items.iter().map(|item| item(scope))))
            }),
            Expr::Map(map) => self.compile_map(map),
            Expr::Comprehension(comprehension) => self.compile_comprehension(comprehension),
            Expr::Struct(_) | Expr::Unspecified => {
                Err(ExpressionError::new("message literals are not supported"))
            }
        }?;
        self.depth -= 1;
        if self.variable_count > variable_count || matches!(tree.expr, Expr::Literal(_)) {
            return Ok(compiled);
        }
        let arena = Bump::new();
        let mut encoded = Vec::new();
        let value = compiled(&Scope::new(Tuple::new(&[]), &self.constants, &arena))?;
        Writer::new(&mut encoded).value(value);
        if self.constants.len() + encoded.len() > MAX_CONSTANTS_SIZE {
            let max_mib = MAX_CONSTANTS_SIZE >> 20;
            return Err(ExpressionError::new(format!(
                "the expression's constants exceed {max_mib} MiB"
            )));
        }
        Ok(self.compile_constant(Tuple::new(&encoded).get(0)))
    }

    pub fn compile_nodes<'t>(
        &mut self,
        trees: impl IntoIterator<Item = &'t IdedExpr>,
    ) -> Result<Vec<Node>> {
        trees.into_iter().map(|tree| self.compile_node(tree)).collect()
    }

    fn compile_constant(&mut self, value: Value<'_>) -> Node {
        if let Value::Int(n) = value {
            return box_node(move |_| Ok(Value::Int(n)));
        }
        let start = self.constants.len();
        Writer::new(&mut self.constants).value(value);
        box_node(move |scope| Ok(Tuple::new(&scope.constants[start..]).get(0)))
    }

    fn compile_identifier(&mut self, name: &str) -> Result<Node> {
        let Some(local) = self.locals.iter().rposition(|local| local == name) else {
            return self.compile_field(name);
        };
        self.variable_count += 1;
        Ok(box_node(move |scope| Ok(scope.locals.borrow()[local])))
    }

    fn compile_field(&mut self, name: &str) -> Result<Node> {
        let Some(slot) = self.fields.iter().position(|field| field == name) else {
            let longer = self.fields.iter().find(|field| {
                field.strip_prefix(name).is_some_and(|rest| rest.starts_with(['-', '.', ' ']))
            });
            let hint = match longer {
                Some(field) => format!("to read `{field}`, write fields['{field}']"),
                None => format_suggestion(name, self.fields.iter().map(String::as_str)),
            };
            return Err(ExpressionError::new(format!("unknown field `{name}`; {hint}")));
        };
        self.variable_count += 1;
        self.slots.push(slot);
        Ok(box_node(move |scope| Ok(scope.tuple.get(slot))))
    }

    /// Returns the name of `tree` if it is an identifier that is neither a field nor a variable.
    fn get_unbound_name<'t>(&self, tree: &'t IdedExpr) -> Option<&'t str> {
        match &tree.expr {
            Expr::Ident(name) if !self.fields.contains(name) && !self.locals.contains(name) => {
                Some(name)
            }
            _ => None,
        }
    }

    /// Returns the name of `target` if it is the namespace of `function`, and not its receiver. As in
    /// CEL, `json.parse` is that function even if there is a field `json`.
    fn get_namespace<'t>(&self, target: &'t IdedExpr, function: &str) -> Option<&'t str> {
        let Expr::Ident(name) = &target.expr else { return None };
        let is_unbound = self.get_unbound_name(target).is_some();
        let mut members = functions::iter_namespace(name);
        members.any(|member| is_unbound || member == function).then_some(name)
    }

    fn compile_select(&mut self, select: &SelectExpr) -> Result<Node> {
        // As in CEL, the longest name wins: `user.id` is the field of that name, if there is one.
        if let Some(name) =
            join_qualified_name(select, &self.locals).filter(|name| self.fields.contains(name))
        {
            let field = self.compile_field(&name)?;
            return Ok(if select.test {
                box_node(move |scope| Ok((!field(scope)?.is_null()).into()))
            } else {
                field
            });
        }
        let operand = self.compile_node(&select.operand)?;
        let key = select.field.clone();
        let is_presence_test = select.test;
        Ok(box_node(move |scope| match operand(scope)? {
            Value::Map(map) if is_presence_test => {
                Ok(map.get(key.as_str().into()).is_some().into())
            }
            Value::Null if is_presence_test => Ok(false.into()),
            other => get_element(other, key.as_str().into()),
        }))
    }

    fn compile_map(&mut self, map: &MapExpr) -> Result<Node> {
        let mut entries = Vec::new();
        for entry in &map.entries {
            if let EntryExpr::MapEntry(entry) = &entry.expr {
                entries.push((self.compile_node(&entry.key)?, self.compile_node(&entry.value)?));
            }
        }
        Ok(box_node(move |scope| {
            let mut keys = Vec::with_capacity(entries.len());
            scope.alloc_value(|out| {
                out.map(|out| {
                    for (key, value) in &entries {
                        let key = key(scope)?;
                        if keys.contains(&key) {
                            return Err(ExpressionError::new(format!(
                                "the map literal has the key {key} twice"
                            )));
                        }
                        keys.push(key);
                        out.value(key);
                        out.value(value(scope)?);
                    }
                    Ok(())
                })
            })
        }))
    }

    fn compile_call(&mut self, call: &CallExpr) -> Result<Node> {
        let name = call.func_name.as_str();
        // `fields['user-agent']` reaches a field whose name is no identifier.
        if let ("_[_]", [container, key]) = (name, &call.args[..])
            && let (Some("fields"), Some(key)) =
                (self.get_unbound_name(container), get_string_literal(key))
        {
            return self.compile_field(key);
        }
        if let ("_[_]", [container, index]) = (name, &call.args[..])
            && let Some(part) = functions::compile_split_part(self, container, index)?
        {
            return Ok(part);
        }
        if let ("sortBy", Some(list)) = (name, &call.target) {
            return self.compile_sort_by(list, &call.args);
        }
        let mut arguments: Vec<_> = call.args.iter().collect();
        let name =
            match call.target.as_deref().map(|target| (target, self.get_namespace(target, name))) {
                Some((_, Some(namespace))) => format!("{namespace}.{name}"),
                Some((target, _)) => {
                    arguments.insert(0, target);
                    name.to_string()
                }
                None if !name.starts_with(char::is_alphabetic) => {
                    let int_literal = arguments.last().and_then(|last| get_literal(last)?.as_int());
                    return operators::compile(name, self.compile_nodes(arguments)?, int_literal);
                }
                None => name.to_string(),
            };
        functions::compile(self, &name, &arguments)
    }
}

/// Returns `a.b.c` if `select` is only a chain of names, and `a` is not in `locals`.
pub(super) fn join_qualified_name(select: &SelectExpr, locals: &[String]) -> Option<String> {
    let mut parts = vec![&*select.field];
    let mut operand = &select.operand.expr;
    while let Expr::Select(inner) = operand {
        parts.push(&inner.field);
        operand = &inner.operand.expr;
    }
    let Expr::Ident(root) = operand else { return None };
    (!locals.contains(root))
        .then(|| parts.iter().rev().fold(root.clone(), |name, part| name + "." + part))
}

pub(super) fn convert_literal(literal: &LiteralValue) -> Value<'_> {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(b) => Value::Bool(*b.inner()),
        LiteralValue::Int(n) => Value::Int(*n.inner()),
        LiteralValue::UInt(n) => Value::Uint(*n.inner()),
        LiteralValue::Double(n) => Value::Double(*n.inner()),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner()),
    }
}

pub(super) fn get_literal(tree: &IdedExpr) -> Option<Value<'_>> {
    match &tree.expr {
        Expr::Literal(literal) => Some(convert_literal(literal)),
        _ => None,
    }
}

pub(super) fn get_string_literal(tree: &IdedExpr) -> Option<&str> {
    get_literal(tree)?.as_str()
}
