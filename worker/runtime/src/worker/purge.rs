//! Deletes the topology's stored state when the operator requests it.

use super::WorkerContext;

/// Purges the store once, if this worker is the first peer when the request arrives.
pub(super) async fn purge_on_request(worker: &WorkerContext) {
    worker
        .wait_for_desired_state(|desired| {
            (desired.purge && desired.peers.first()?.id == worker.id).then_some(())
        })
        .await;
    let is_purged = gale_checkpoint::purge_store(&*worker.store).await.is_ok();
    worker.health.update(|heartbeat| heartbeat.purged = is_purged);
}
