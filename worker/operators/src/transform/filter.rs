//! The `filter` bolt.

use anyhow::Result;
use gale_expression::Expression;
use gale_spi::{BadTuple, Input, Operator, Output};
use gale_topology::graph::Stream;
use gale_topology::spec;
use gale_tuple::{Tuple, Value};

pub(crate) struct Filter(Expression);

impl Filter {
    pub fn new(settings: &spec::Filter, input: &Stream) -> Result<Self> {
        Ok(Filter(Expression::compile(&settings.r#where, &input.fields)?))
    }
}

impl Operator for Filter {
    #[inline(always)]
    fn execute(
        &mut self,
        _: Input<'_>,
        tuple: Tuple<'_>,
        out: &mut Output,
    ) -> Result<(), BadTuple> {
        match self.0.eval(tuple)? {
            Value::Bool(true) => out.rows().push_tuple(tuple),
            Value::Bool(false) => {}
            other => {
                return Err(format!("`where` gave {}, not true or false", other.describe()).into());
            }
        }
        Ok(())
    }
}
