//! The evaluation context of a compiled expression.

use std::cell::{Cell, RefCell};

use bumpalo::Bump;

use super::{ExpressionError, Result};
use gale_tuple::decimal::BigDecimal;
use gale_tuple::{MAX_RECORD_SIZE, Tuple, Value, Values, Writer};

/// The maximum memory of one evaluation, in bytes.
const MAX_MEMORY: usize = 16 * MAX_RECORD_SIZE;

/// Most lists and maps are encoded in this many bytes, so their buffer is allocated only once.
const INITIAL_BUFFER_SIZE: usize = 256;

pub(super) type Node = Box<dyn for<'a> Fn(&Scope<'a>) -> Result<Value<'a>> + Send>;

/// Boxes a closure. Passing through here is what makes it generic over the tuple's lifetime.
pub(super) fn box_node(
    closure: impl for<'a> Fn(&Scope<'a>) -> Result<Value<'a>> + Send + 'static,
) -> Node {
    Box::new(closure)
}

pub(super) struct Scope<'a> {
    pub tuple: Tuple<'a>,
    /// Encoded literals. They live here because a closure cannot lend what it has captured.
    pub constants: &'a [u8],
    arena: &'a Bump,
    /// The variables of the comprehensions that are running, outermost first.
    pub locals: RefCell<Vec<Value<'a>>>,
    /// The total number of iterations of all comprehensions.
    pub iteration_count: Cell<usize>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn new(tuple: Tuple<'a>, constants: &'a [u8], arena: &'a Bump) -> Self {
        Scope { tuple, constants, arena, locals: RefCell::default(), iteration_count: Cell::new(0) }
    }

    /// Fails if allocating `size` more bytes would exceed [`MAX_MEMORY`].
    pub fn check_memory_limit(&self, size: usize) -> Result<()> {
        if self.arena.allocated_bytes().saturating_add(size) > MAX_MEMORY {
            return Err(ExpressionError::new(format!(
                "the result needs over {} MiB",
                MAX_MEMORY >> 20
            )));
        }
        Ok(())
    }

    pub fn alloc_text(&self, text: &str) -> Result<Value<'a>> {
        self.alloc_converted(text, |_| {})
    }

    /// Copies `text` into the arena, and lets `convert` change the copy in place.
    pub fn alloc_converted(&self, text: &str, convert: fn(&mut str)) -> Result<Value<'a>> {
        self.check_memory_limit(text.len())?;
        let copy = self.arena.alloc_str(text);
        convert(copy);
        Ok(Value::from(&*copy))
    }

    pub fn concat(&self, left: &[u8], right: &[u8]) -> Result<&'a [u8]> {
        self.check_memory_limit(left.len() + right.len())?;
        let joined = self.arena.alloc_slice_fill_copy(left.len() + right.len(), 0);
        joined[..left.len()].copy_from_slice(left);
        joined[left.len()..].copy_from_slice(right);
        Ok(joined)
    }

    /// Copies the one value that `write` encodes into the arena.
    pub fn alloc_value(
        &self,
        write: impl FnOnce(&mut Writer<'_>) -> Result<()>,
    ) -> Result<Value<'a>> {
        let mut buffer = Vec::with_capacity(INITIAL_BUFFER_SIZE);
        write(&mut Writer::new(&mut buffer))?;
        Ok(Values::new(self.concat(&buffer, &[])?).next().unwrap_or(Value::Null))
    }

    pub fn alloc_decimal(&self, number: &BigDecimal) -> Result<Value<'a>> {
        self.alloc_value(|out| out.decimal(number).map_err(ExpressionError::new))
    }

    pub fn alloc_list<'v>(
        &self,
        items: impl Iterator<Item = Result<Value<'v>>>,
    ) -> Result<Value<'a>> {
        self.alloc_value(|out| {
            out.list(|out| {
                for item in items {
                    out.value(item?);
                    self.check_memory_limit(out.size())?;
                }
                Ok(())
            })
        })
    }
}
