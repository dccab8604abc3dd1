//! `approxDistinct(x)`. Its partial form is a HyperLogLog sketch in the format of Apache DataSketches,
//! or null.

use datasketches::hll::{HllSketch, HllType, HllUnion};
use gale_topology::graph::FunctionKind;
use gale_tuple::{KeyFields, Value, Values, Writer, hash_key};

use super::Accumulator;

/// 4,096 registers give a standard error of 1.6%. A few hundred values are counted almost exactly.
const REGISTER_BITS: u8 = 12;

#[derive(Clone, Default)]
pub(in crate::aggregate) struct ApproxDistinct(Option<Box<HllUnion>>);

impl ApproxDistinct {
    fn get_or_create_sketch(&mut self) -> &mut HllUnion {
        self.0.get_or_insert_with(|| {
            Box::new(HllUnion::new(REGISTER_BITS).expect("`REGISTER_BITS` is in the valid range"))
        })
    }
}

impl Accumulator for ApproxDistinct {
    type Scratch = ();

    fn add(&mut self, _: Value<'_>, encoded: &[u8]) -> Result<(), String> {
        // The library's hash of an integer is stable across versions, but its hash of a slice is not.
        self.get_or_create_sketch().update_value(hash_key(&KeyFields::of_value(encoded)));
        Ok(())
    }

    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        if let Some(Value::Bytes(serialized)) = partial.next() {
            self.get_or_create_sketch()
                .update(&HllSketch::deserialize(serialized).map_err(|error| error.to_string())?);
        }
        Ok(())
    }

    fn write_partial(&self, out: &mut Writer<'_>) {
        let serialized = self.0.as_ref().map(|sketch| sketch.serialize(HllType::Hll8));
        out.value(serialized.as_deref().map_or(Value::Null, Value::Bytes));
    }

    /// Uses the composite estimator, which does not depend on the input order.
    fn write_result(&self, _: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        out.value(self.0.as_ref().map_or(0, |sketch| sketch.composite_estimate().round() as i64));
        Ok(())
    }
}
