//! Tests of the outbox's invariants.

use gale_tuple::{BatchBuilder, Value};

use super::*;

const TOKEN: FencingToken = FencingToken(7);

fn create_row(size: usize) -> Batch {
    let mut rows = BatchBuilder::default();
    rows.push(&[Value::Bytes(&vec![0; size])]);
    rows.into()
}

/// Returns the sequence numbers of the batches that were released since the previous call.
fn take_released(committer: &mut UnboundedReceiver<PendingBatch>) -> Vec<u64> {
    std::iter::from_fn(|| committer.try_recv().ok()).map(|batch| batch.id.sequence).collect()
}

#[test]
fn a_batch_is_released_by_its_commit_and_is_in_each_checkpoint_until_published() {
    let (mut outbox, mut committer) =
        Outbox::new(Delivery::ExactlyOnce, TOKEN, 0, create_batch_limit(None));
    outbox.stage_rows(&create_row(1));
    assert_eq!(outbox.handle_barrier(Epoch(1)).len(), 1);
    assert!(take_released(&mut committer).is_empty());
    outbox.handle_commit(Epoch(1));
    assert_eq!(take_released(&mut committer), [1]);
    assert_eq!(outbox.handle_barrier(Epoch(2)).len(), 1);
    outbox.handle_published(Duration::ZERO);
    assert!(outbox.is_empty());
}

#[test]
fn a_late_commit_notification_does_not_release_the_next_batch() {
    let (mut outbox, mut committer) =
        Outbox::new(Delivery::ExactlyOnce, TOKEN, 0, create_batch_limit(None));
    for epoch in [Epoch(1), Epoch(2)] {
        outbox.stage_rows(&create_row(1));
        outbox.handle_barrier(epoch);
    }
    outbox.handle_commit(Epoch(1));
    assert_eq!(take_released(&mut committer), [1]);
}

#[test]
fn immediate_delivery_waits_for_the_first_commit_after_a_recovery() {
    let (mut outbox, mut committer) =
        Outbox::new(Delivery::Immediate, TOKEN, 0, create_batch_limit(None));
    let id = PendingBatchId { run: TOKEN.0 - 1, sequence: 9, origin: 0 };
    outbox.begin_recovery(vec![PendingBatch { id, rows: create_row(1) }]);
    assert!(outbox.is_full());
    outbox.handle_published(Duration::ZERO);
    outbox.stage_rows(&create_row(1));
    assert!(!outbox.is_full() && outbox.needs_early_checkpoint());
    outbox.handle_barrier(Epoch(1));
    assert_eq!(take_released(&mut committer), [9]);
    outbox.handle_commit(Epoch(1));
    assert_eq!(take_released(&mut committer), [1]);
}

#[test]
fn staged_rows_alone_never_block_the_barrier() {
    let (mut outbox, _committer) =
        Outbox::new(Delivery::ExactlyOnce, TOKEN, 0, create_batch_limit(None));
    outbox.stage_rows(&create_row(MAX_BATCH_COUNT * MAX_BATCH_LIMIT));
    assert!(!outbox.is_full() && outbox.needs_early_checkpoint());
    outbox.handle_barrier(Epoch(1));
    assert!(outbox.is_full());
}

#[tokio::test(start_paused = true)]
async fn immediate_delivery_delays_only_small_batches_within_the_minimum_interval() {
    let (mut outbox, mut committer) =
        Outbox::new(Delivery::Immediate, TOKEN, 0, create_batch_limit(None));
    outbox.min_batch_interval = Some(MIN_FILE_INTERVAL);
    outbox.stage_rows(&create_row(1));
    outbox.handle_published(Duration::ZERO);
    outbox.stage_rows(&create_row(1));
    assert_eq!(take_released(&mut committer), [1]);
    assert_eq!(outbox.get_release_time(), Some(Instant::now() + MIN_FILE_INTERVAL));
    tokio::time::advance(MIN_FILE_INTERVAL).await;
    outbox.release_if_immediate();
    outbox.handle_published(Duration::ZERO);
    assert_eq!((take_released(&mut committer), outbox.get_release_time()), (vec![2], None));
    outbox.stage_rows(&create_row(MIN_BUILT_IN_BATCH_LIMIT));
    assert_eq!(take_released(&mut committer), [3]);
}
