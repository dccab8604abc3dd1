//! Estimates the memory of many values from a sample of them.

/// The number of indexes that are sampled between one power of two and the next.
const SAMPLES_PER_OCTAVE: usize = 8;

/// Returns an estimate of the sum of `get_size` over the indexes below `count`.
///
/// The sample is densest at low indexes. Frequent keys arrive early, and they have the largest values.
pub fn estimate_total_size(count: usize, mut get_size: impl FnMut(usize) -> usize) -> usize {
    let (mut total, mut index) = (0, 0);
    while index < count {
        let stride = (index / SAMPLES_PER_OCTAVE).clamp(1, count - index);
        total += stride * get_size(index);
        index += stride;
    }
    total
}
