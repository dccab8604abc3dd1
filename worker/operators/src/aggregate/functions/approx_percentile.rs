//! `approxPercentile(x, fraction)`, as a histogram of the values rounded to 7 significant bits.
//!
//! Rounding preserves the order and changes a value by less than 0.8%, which therefore bounds the error
//! of every percentile. There are at most 64 buckets for each power of two, however many values there
//! are. The partial form is bytes: 4 for each bucket's number and 8 for its count, little-endian.

use std::collections::BTreeMap;

use gale_topology::graph::FunctionKind;
use gale_tuple::{Value, Values, Writer};

use super::Accumulator;

/// The number of a double's low bits that rounding removes. The others are the number of its bucket.
const DISCARDED_BITS: u32 = 46;
const INFINITY_BUCKET: u64 = f64::INFINITY.to_bits() >> DISCARDED_BITS;
const NAN_BUCKET: i32 = i32::MAX;

/// The count of each bucket. Buckets are numbered in the order of their values.
#[derive(Clone, Default)]
pub(in crate::aggregate) struct ApproxPercentile(BTreeMap<i32, u64>);

#[inline]
fn find_bucket(value: f64) -> i32 {
    if value.is_nan() {
        return NAN_BUCKET;
    }
    let rounded = (value.abs().to_bits() + (1 << (DISCARDED_BITS - 1))) >> DISCARDED_BITS;
    let magnitude = rounded.min(INFINITY_BUCKET - u64::from(value.is_finite())) as i32;
    if value < 0.0 { -magnitude } else { magnitude }
}

fn get_bucket_value(bucket: i32) -> f64 {
    f64::from_bits(u64::from(bucket.unsigned_abs()) << DISCARDED_BITS).copysign(bucket.into())
}

impl ApproxPercentile {
    /// Returns the least value that at least this fraction of the values do not exceed. Any NaN makes
    /// the result NaN, as it does in a sum.
    fn find_percentile(&self, parts_per_billion: u32) -> Option<f64> {
        if self.0.contains_key(&NAN_BUCKET) {
            return Some(f64::NAN);
        }
        let total = u128::from(self.0.values().sum::<u64>());
        let rank = (total * u128::from(parts_per_billion)).div_ceil(1_000_000_000);
        let mut cumulative_count = 0;
        self.0.iter().find_map(|(&bucket, &count)| {
            cumulative_count += u128::from(count);
            (cumulative_count >= rank).then(|| get_bucket_value(bucket))
        })
    }
}

impl Accumulator for ApproxPercentile {
    type Scratch = ();

    #[inline(always)]
    fn accepts(argument: Value<'_>) -> bool {
        argument.is_number()
    }

    #[inline]
    fn add(&mut self, argument: Value<'_>, _: &[u8]) -> Result<(), String> {
        *self.0.entry(find_bucket(argument.as_double().unwrap_or(f64::NAN))).or_default() += 1;
        Ok(())
    }

    fn merge_partial(&mut self, partial: &mut Values<'_>, (): &mut ()) -> Result<(), String> {
        let bytes = partial.next().and_then(|bytes| bytes.as_bytes()).unwrap_or_default();
        for &[a, b, c, d, count @ ..] in bytes.as_chunks::<12>().0 {
            *self.0.entry(i32::from_le_bytes([a, b, c, d])).or_default() +=
                u64::from_le_bytes(count);
        }
        Ok(())
    }

    fn write_partial(&self, out: &mut Writer<'_>) {
        out.bytes(|bytes| {
            for (bucket, count) in &self.0 {
                bytes.extend(bucket.to_le_bytes());
                bytes.extend(count.to_le_bytes());
            }
        });
    }

    fn write_result(&self, function: FunctionKind, out: &mut Writer<'_>) -> Result<(), String> {
        let FunctionKind::ApproxPercentile { parts_per_billion } = function else {
            unreachable!("the registry pairs this accumulator with `approxPercentile`")
        };
        out.value(self.find_percentile(parts_per_billion).map_or(Value::Null, Value::Double));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_histogram(values: &[f64]) -> ApproxPercentile {
        let mut histogram = ApproxPercentile::default();
        values.iter().for_each(|&value| histogram.add(value.into(), &[]).unwrap());
        histogram
    }

    #[test]
    fn every_percentile_is_within_the_bound_at_any_sign_and_magnitude() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut values = vec![0.0, -0.0, f64::MAX, f64::MIN, f64::MIN_POSITIVE];
        values.resize_with(1000, || (rng.f64() - 0.5) * 10f64.powi(rng.i32(-300..300)));
        let histogram = build_histogram(&values);
        values.sort_by(f64::total_cmp);
        for per_mille in 0..=1000 {
            let expected = values[(per_mille as usize).saturating_sub(1)];
            let estimate = histogram.find_percentile(per_mille * 1_000_000).unwrap();
            assert!((estimate - expected).abs() <= 0.008 * expected.abs(), "{estimate} {expected}");
        }
    }

    #[test]
    fn size_depends_on_the_range_and_not_on_the_count() {
        let values: Vec<_> = (1024..65_536).map(f64::from).collect();
        assert_eq!(build_histogram(&values).0.len(), 6 * 64 + 1);
    }

    #[test]
    fn infinities_are_ordered_and_nan_propagates() {
        let histogram = build_histogram(&[f64::NEG_INFINITY, 127.0, f64::INFINITY]);
        let percentiles = [0, 500_000_000, 1_000_000_000].map(|p| histogram.find_percentile(p));
        assert_eq!(percentiles, [f64::NEG_INFINITY, 127.0, f64::INFINITY].map(Some));
        assert!(build_histogram(&[1.0, f64::NAN]).find_percentile(0).unwrap().is_nan());
        assert_eq!(build_histogram(&[]).find_percentile(0), None);
    }
}
