//! Decides how to continue after the broker has refused rows of a transaction. It does no I/O.

use rdkafka::error::RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};

use super::producer::Failures;

/// The approximate size of a record batch's header.
const BATCH_OVERHEAD: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) enum Remedy {
    Reject(Failures),
    LowerBatchSize(usize),
    /// Some of the rows at these indexes are invalid.
    Isolate(Vec<usize>),
}

/// Returns how the next transaction avoids `failures`. `sizes` has the size of each row.
///
/// A broker refuses a record batch as a whole. So a row is known to be the cause only if it was alone in
/// its record batch: no other has failed with it, or it exceeds `batch_size`.
pub(super) fn diagnose_failures(failures: &Failures, sizes: &[usize], batch_size: usize) -> Remedy {
    let mut rejected = failures.clone();
    rejected.retain(|&index, _| failures.len() == 1 || sizes[index] >= batch_size);
    if !rejected.is_empty() {
        return Remedy::Reject(rejected);
    }
    let too_large = failures
        .iter()
        .filter(|(_, code)| matches!(code, MessageSizeTooLarge | MessageBatchTooLarge));
    match too_large.map(|(&index, _)| sizes[index]).sum() {
        0 => Remedy::Isolate(failures.keys().copied().collect()),
        size => Remedy::LowerBatchSize((batch_size.min(size + BATCH_OVERHEAD) / 2).max(1)),
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::error::RDKafkaErrorCode::{self, InvalidRecord};

    use super::*;

    #[test]
    fn a_row_is_rejected_only_if_it_has_failed_alone() {
        let diagnose = |codes: &[RDKafkaErrorCode], batch_size| {
            diagnose_failures(
                &codes.iter().copied().enumerate().collect(),
                &[900, 100, 100],
                batch_size,
            )
        };
        let reject_first = |code| Remedy::Reject([(0, code)].into());
        assert_eq!(diagnose(&[InvalidRecord], 5000), reject_first(InvalidRecord));
        assert_eq!(diagnose(&[InvalidRecord; 3], 5000), Remedy::Isolate(vec![0, 1, 2]));
        assert_eq!(diagnose(&[MessageSizeTooLarge; 3], 5000), Remedy::LowerBatchSize(600));
        assert_eq!(diagnose(&[MessageSizeTooLarge; 3], 600), reject_first(MessageSizeTooLarge));
    }
}
