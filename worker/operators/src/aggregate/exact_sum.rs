//! A sum of doubles without rounding error.
//!
//! Only the result is rounded, so it does not depend on the order of the terms or on how partial sums
//! are merged, and subtracting a term restores the previous sum.

use gale_tuple::decimal::BigInt;
use gale_tuple::{Value, Writer};

/// The exact sum of any number of doubles. The default is zero.
#[derive(Clone)]
pub(super) enum ExactSum {
    /// The sum of two finite doubles. Their 106 bits suffice unless the terms differ greatly in magnitude.
    Pair([f64; 2]),
    Wide(Box<WideSum>),
}

/// A fixed-point number that spans the exponents of its terms.
#[derive(Clone, Default)]
pub(super) struct WideSum {
    /// The numbers of terms that are NaN, positive infinity and negative infinity.
    non_finite_counts: [i64; 3],
    /// Digit `i` has the weight `2^(64 * (first_digit + i))`. A term adds less than `2^64` to a digit,
    /// so carries need no propagation.
    digits: Vec<i128>,
    first_digit: i32,
}

impl Default for ExactSum {
    fn default() -> Self {
        ExactSum::Pair([0.0; 2])
    }
}

impl ExactSum {
    #[inline]
    pub fn add(&mut self, term: f64) {
        match self {
            ExactSum::Pair(pair) => match add_to_pair(*pair, term) {
                Some(sum) => *pair = sum,
                None => self.add_with_overflow(term),
            },
            ExactSum::Wide(wide) => wide.add_double(term, 1),
        }
    }

    /// Reverses [`ExactSum::add`], also for an infinity or NaN.
    #[inline]
    pub fn subtract(&mut self, term: f64) {
        if term.is_finite() { self.add(-term) } else { self.widen().add_double(term, -1) }
    }

    /// Adds the exact square of `term`.
    #[inline]
    pub fn add_square(&mut self, term: f64) {
        if f64::from(term as f32) == term && term.is_finite() {
            // The square of 24 significant bits is exact.
            self.add(term * term);
        } else if term.is_finite() {
            let (mantissa, exponent) = decompose_double(term);
            self.widen().add_scaled(mantissa * mantissa, 2 * exponent, 1);
        } else {
            self.add(term * term);
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &ExactSum) {
        match other {
            ExactSum::Pair(pair) => pair.iter().for_each(|&term| self.add(term)),
            ExactSum::Wide(other) => self.widen().merge(other),
        }
    }

    /// Returns the double that is nearest to the sum.
    #[inline]
    pub fn to_double(&self) -> f64 {
        match self {
            ExactSum::Pair([high, low]) => high + low,
            ExactSum::Wide(wide) => wide.get_non_finite_sum().unwrap_or_else(|| {
                let (mantissa, exponent) = wide.to_scaled_integer();
                let (mantissa, shift) = round_integer(&mantissa);
                scale_double(mantissa, exponent + shift)
            }),
        }
    }

    /// Writes one value: a double if the sum is one, and otherwise bytes. Checkpoints store it.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>) {
        match self {
            ExactSum::Pair([high, low]) if *low == 0.0 => out.value(*high),
            ExactSum::Pair(pair) => {
                out.value(Value::Bytes(pair.map(f64::to_le_bytes).as_flattened()))
            }
            ExactSum::Wide(wide) => out.value(Value::Bytes(&wide.encode())),
        }
    }

    /// Adds the sum that [`ExactSum::write`] wrote as `written`.
    #[inline]
    pub fn merge_written(&mut self, written: Value<'_>) {
        match written {
            Value::Double(term) => self.add(term),
            Value::Bytes(bytes) => match bytes.as_chunks() {
                (&[high, low], []) => self.merge(&Self::Pair([high, low].map(f64::from_le_bytes))),
                _ => self.widen().merge_encoded(bytes),
            },
            _ => {}
        }
    }

    /// Returns the sample standard deviation of `count` terms, at least 2, given their sum and the sum
    /// of their squares. The difference of the moments is exact, so a large mean costs no precision.
    pub fn compute_stddev(count: i64, sum: &ExactSum, squares: &ExactSum) -> f64 {
        let (mut sum, mut squares) = (sum.clone(), squares.clone());
        if sum.widen().get_non_finite_sum().is_some() {
            return f64::NAN;
        }
        let (sum, sum_exponent) = sum.widen().to_scaled_integer();
        let (squares, squares_exponent) = squares.widen().to_scaled_integer();
        let exponent = squares_exponent.min(2 * sum_exponent);
        let difference = ((squares * count) << (squares_exponent - exponent))
            - ((&sum * &sum) << (2 * sum_exponent - exponent));
        let (mantissa, shift) = round_integer(&difference);
        let exponent = exponent + shift;
        let variance = scale_double(mantissa, exponent & 1) / (count as f64 * (count - 1) as f64);
        scale_double(variance.sqrt(), exponent >> 1)
    }

    #[cold]
    fn add_with_overflow(&mut self, term: f64) {
        // Moving the accumulated error into the high part usually frees enough bits in the low part.
        if let ExactSum::Pair([high, low]) = *self
            && let Some(sum) = add_to_pair(add_with_error(high, low), term)
        {
            *self = ExactSum::Pair(sum);
        } else {
            self.widen().add_double(term, 1);
        }
    }

    fn widen(&mut self) -> &mut WideSum {
        if let ExactSum::Pair(pair) = *self {
            let mut wide = Box::<WideSum>::default();
            pair.into_iter().for_each(|term| wide.add_double(term, 1));
            *self = ExactSum::Wide(wide);
        }
        let ExactSum::Wide(wide) = self else { unreachable!("the pair has been replaced") };
        wide
    }
}

impl WideSum {
    /// Adds `term` if `sign` is 1, and subtracts it if `sign` is -1.
    fn add_double(&mut self, term: f64, sign: i64) {
        if !term.is_finite() {
            let index = if term.is_nan() { 0 } else { 1 + usize::from(term < 0.0) };
            self.non_finite_counts[index] += sign;
        } else if term != 0.0 {
            let (mantissa, exponent) = decompose_double(term);
            self.add_scaled(mantissa, exponent, if term < 0.0 { -sign } else { sign });
        }
    }

    /// Adds `sign * mantissa * 2^exponent`.
    fn add_scaled(&mut self, mantissa: u128, exponent: i32, sign: i64) {
        let shift = (exponent & 63) as u32;
        let shifted = mantissa << shift;
        let parts = [shifted, shifted >> 64, mantissa.unbounded_shr(128 - shift)];
        for (digit, part) in self.get_digits(exponent >> 6, parts.len()).iter_mut().zip(parts) {
            *digit += i128::from(part as u64) * i128::from(sign);
        }
    }

    /// Returns `count` digits from `first_digit` on, and extends the range to include them.
    fn get_digits(&mut self, first_digit: i32, count: usize) -> &mut [i128] {
        if self.digits.is_empty() {
            self.first_digit = first_digit;
        } else if first_digit < self.first_digit {
            let zeros = std::iter::repeat_n(0, (self.first_digit - first_digit) as usize);
            self.digits.splice(..0, zeros);
            self.first_digit = first_digit;
        }
        let start = (first_digit - self.first_digit) as usize;
        self.digits.resize(self.digits.len().max(start + count), 0);
        &mut self.digits[start..start + count]
    }

    fn merge(&mut self, other: &WideSum) {
        self.merge_parts(other.non_finite_counts, other.first_digit, other.digits.iter().copied());
    }

    fn merge_parts(
        &mut self,
        non_finite_counts: [i64; 3],
        first_digit: i32,
        digits: impl ExactSizeIterator<Item = i128>,
    ) {
        for (count, other) in self.non_finite_counts.iter_mut().zip(non_finite_counts) {
            *count += other;
        }
        for (digit, other) in self.get_digits(first_digit, digits.len()).iter_mut().zip(digits) {
            *digit += other;
        }
    }

    /// Returns the three counts and `first_digit` as 8 bytes each, and then the digits, all little-endian.
    fn encode(&self) -> Vec<u8> {
        let header = self.non_finite_counts.into_iter().chain([self.first_digit.into()]);
        let digits = self.digits.iter().flat_map(|digit| digit.to_le_bytes());
        header.flat_map(i64::to_le_bytes).chain(digits).collect()
    }

    fn merge_encoded(&mut self, encoded: &[u8]) {
        let Some((header, digits)) = encoded.split_first_chunk::<32>() else { return };
        let [counts @ .., first_digit]: [i64; 4] =
            std::array::from_fn(|index| i64::from_le_bytes(header.as_chunks().0[index]));
        let digits = digits.as_chunks().0.iter().copied().map(i128::from_le_bytes);
        self.merge_parts(counts, first_digit as i32, digits);
    }

    /// Returns the sum of the terms that are not finite, if there are any.
    fn get_non_finite_sum(&self) -> Option<f64> {
        let terms = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter();
        (terms.zip(self.non_finite_counts))
            .filter_map(|(term, count)| (count != 0).then_some(term))
            .reduce(|sum, term| if sum == term { sum } else { f64::NAN })
    }

    /// Returns the sum of the finite terms as an integer and the binary exponent of its unit.
    fn to_scaled_integer(&self) -> (BigInt, i32) {
        let integer = self.digits.iter().rfold(BigInt::ZERO, |sum, &digit| (sum << 64) + digit);
        (integer, 64 * self.first_digit)
    }
}

/// Returns the rounded sum and its rounding error, by Knuth's TwoSum.
#[inline(always)]
fn add_with_error(left: f64, right: f64) -> [f64; 2] {
    let sum = left + right;
    let rounded_right = sum - left;
    [sum, (left - (sum - rounded_right)) + (right - rounded_right)]
}

/// Returns `None` if the result would be inexact or not finite. In the latter case the residual is NaN.
#[inline(always)]
fn add_to_pair([high, low]: [f64; 2], term: f64) -> Option<[f64; 2]> {
    let [high, error] = add_with_error(high, term);
    let [low, residual] = add_with_error(low, error);
    (residual == 0.0).then_some([high, low])
}

/// Returns the integer mantissa and the binary exponent of the magnitude of `finite`.
fn decompose_double(finite: f64) -> (u128, i32) {
    let bits = finite.abs().to_bits();
    let fraction = u128::from(bits & ((1 << 52) - 1));
    match (bits >> 52) as i32 {
        0 => (fraction, -1074),
        biased_exponent => (fraction | 1 << 52, biased_exponent - 1075),
    }
}

/// Rounds `integer` to 53 bits. Returns a double of at most `2^64`, and the binary exponent of its unit.
fn round_integer(integer: &BigInt) -> (f64, i32) {
    let shift = integer.bits().saturating_sub(64);
    let leading_bits = (integer.magnitude() >> shift).iter_u64_digits().next().unwrap_or(0);
    // The lowest bit stands for all discarded bits, so that a tie is a true tie.
    let is_inexact = integer.trailing_zeros().is_some_and(|zero_count| zero_count < shift);
    let magnitude = (leading_bits | u64::from(is_inexact)) as f64;
    (if *integer < BigInt::ZERO { -magnitude } else { magnitude }, shift as i32)
}

/// Returns `value * 2^exponent`. It takes two factors, since that power may not be a double.
fn scale_double(value: f64, exponent: i32) -> f64 {
    let to_power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52);
    let exponent = exponent.clamp(-2000, 2000);
    value * to_power(exponent / 2) * to_power(exponent - exponent / 2)
}

#[cfg(test)]
mod tests {
    use gale_tuple::Tuple;
    use gale_tuple::decimal::BigDecimal;

    use super::*;

    fn sum_terms(terms: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|&term| sum.add(term));
        sum
    }

    fn generate_term(rng: &mut fastrand::Rng, distribution: u64) -> f64 {
        match distribution {
            0 => f64::from(rng.i32(-99_999..99_999)) / 100.0,
            1 => (rng.f64() - 0.5) * 2f64.powi(rng.i32(-80..80)),
            2 => f64::from_bits(rng.u64(..1 << 54)),
            _ => f64::from_bits(rng.u64(..f64::INFINITY.to_bits()) | rng.u64(..2) << 63),
        }
    }

    #[test]
    fn sum_is_correctly_rounded_for_any_order_and_partition() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut terms: Vec<_> = (0..30).map(|_| generate_term(&mut rng, seed % 4)).collect();
            let exact: BigDecimal =
                terms.iter().map(|&term| BigDecimal::try_from(term).unwrap()).sum();
            let expected: f64 = exact.to_plain_string().parse().unwrap();
            assert_eq!(sum_terms(&terms).to_double(), expected, "seed {seed}");

            rng.shuffle(&mut terms);
            let (mut merged, mut decoded) = (ExactSum::default(), ExactSum::default());
            for part in terms.chunks(rng.usize(1..10)).map(sum_terms) {
                let mut written = Vec::new();
                part.write(&mut Writer::new(&mut written));
                decoded.merge_written(Tuple::new(&written).get(0));
                merged.merge(&part);
            }
            assert_eq!([merged.to_double(), decoded.to_double()], [expected; 2], "seed {seed}");

            terms[1..].iter().for_each(|&term| merged.subtract(term));
            assert_eq!(merged.to_double(), terms[0], "seed {seed}");
        }
    }

    #[test]
    fn non_finite_terms_and_overflow_are_reversible() {
        let mut sum = sum_terms(&[0.5, f64::MAX, f64::MAX, f64::NEG_INFINITY, f64::INFINITY]);
        sum.add(f64::NAN);
        sum.subtract(f64::NAN);
        assert!(sum.to_double().is_nan());
        for (term, expected) in [
            (f64::INFINITY, f64::NEG_INFINITY),
            (f64::NEG_INFINITY, f64::INFINITY),
            (f64::MAX, f64::MAX),
            (f64::MAX, 0.5),
        ] {
            sum.subtract(term);
            assert_eq!(sum.to_double(), expected);
        }
    }

    #[test]
    fn prices_need_no_allocation() {
        let mut rng = fastrand::Rng::with_seed(1);
        let prices: Vec<_> = (0..200_000).map(|_| generate_term(&mut rng, 0).abs()).collect();
        assert!(matches!(sum_terms(&prices), ExactSum::Pair(_)));
    }

    #[test]
    fn stddev_is_precise_for_any_mean_and_magnitude() {
        for (mean, unit) in [(0.0, 1.0), (1e15, 0.25), (0.0, 1e300), (0.0, 1e-300)] {
            let terms = [mean - unit, mean, mean + unit];
            let mut squares = ExactSum::default();
            terms.iter().for_each(|&term| squares.add_square(term));
            let stddev = ExactSum::compute_stddev(3, &sum_terms(&terms), &squares);
            assert!((stddev / unit - 1.0).abs() < 1e-15, "expected {unit}, got {stddev}");
        }
    }
}
