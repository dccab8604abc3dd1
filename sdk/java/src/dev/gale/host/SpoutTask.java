package dev.gale.host;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.storm.Config;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.spout.ISpout;
import org.apache.storm.spout.ISpoutOutputCollector;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.utils.ObjectReader;

/**
 * The task of a spout.
 *
 * <p>A spout reaches a barrier before all of its subscribers do. So the effects of a tree that is complete by then
 * are in that checkpoint, and its commit allows the ack.
 */
final class SpoutTask extends Task implements ISpoutOutputCollector {
    /** This many complete trees cause an early checkpoint. Four times as many pause the spout. */
    private static final int EARLY_CHECKPOINT_COUNT = 250_000;

    private record SealedTrees(long epoch, List<TupleTrees.Tree> trees) {}

    /** The request that has not been answered. The watchdog takes it if the spout blocks. */
    final AtomicReference<Message.Sync> pendingSync = new AtomicReference<>();
    /** The watchdog reads this only after a call has lasted for seconds, so it need not be volatile. */
    boolean isInNextTuple;
    private final boolean awaitsCheckpoint;
    private ISpout spout;
    private int maxPending;
    private boolean isActive;
    private volatile boolean isPaused;
    private int unackedCount;

    // This object's monitor guards these.
    private List<TupleTrees.Tree> completeTrees = new ArrayList<>();
    private final Deque<SealedTrees> sealedTrees = new ArrayDeque<>();
    private long finalEpoch = Long.MAX_VALUE;

    SpoutTask(Worker worker, Executor executor, int id) {
        super(worker, executor, id);
        awaitsCheckpoint = component.description().getBoolean("awaitsCheckpoint");
        isPaused = worker.plan.description.getBoolean("suspended");
    }

    @Override
    void openComponent(Object object) {
        if (!(object instanceof ISpout created)) {
            throw new IllegalArgumentException(object.getClass().getName() + " is not a spout");
        }
        spout = created;
        int configured = ObjectReader.getInt(config.get(Config.TOPOLOGY_MAX_SPOUT_PENDING), 0);
        maxPending = configured > 0 ? configured : Integer.MAX_VALUE;
        spout.open(config, context, new SpoutOutputCollector(this));
    }

    @Override
    void closeComponent() {
        // No commit will cover these trees, and a spout may rely on `fail` to return their tuples to its source.
        long now = System.nanoTime();
        takeSealedTrees(Long.MAX_VALUE).forEach(tree -> failTree(tree, now));
        setActive(false);
        spout.close();
    }

    private void setActive(boolean shouldBeActive) {
        if (isActive != shouldBeActive) {
            isActive = shouldBeActive;
            executor.callCounter++;
            if (isActive) {
                spout.activate();
            } else {
                spout.deactivate();
            }
            executor.callCounter++;
        }
    }

    /** Calls {@code nextTuple} if the spout may emit, and returns whether it has emitted. */
    boolean pollSpout() {
        if (isStopped) {
            // It stays active for its last acks, since a deactivated spout may have closed its client.
            return false;
        }
        setActive(!isPaused);
        if (!isActive || pendingCount >= maxPending || unackedCount >= 4 * EARLY_CHECKPOINT_COUNT) {
            return false;
        }
        long previousCount = emitCount;
        isInNextTuple = true;
        executor.callCounter++;
        spout.nextTuple();
        executor.callCounter++;
        isInNextTuple = false;
        metrics.receivedCount += emitCount - previousCount;
        return emitCount != previousCount;
    }

    void handleResolvedTree(TupleTrees.Tree tree, long now) {
        if (tree.outcome != TupleTrees.Outcome.ACKED) {
            failTree(tree, now);
            return;
        }
        metrics.recordCompletion(now - tree.startTime);
        if (!awaitsCheckpoint) {
            ackTree(tree, now);
            return;
        }
        unackedCount++;
        if (addCompleteTree(tree) == EARLY_CHECKPOINT_COUNT) {
            executor.outbox.sendAfterOutput(Protocol.CHECKPOINT_REQUEST, this, new Buffer());
        }
    }

    private synchronized int addCompleteTree(TupleTrees.Tree tree) {
        completeTrees.add(tree);
        return completeTrees.size();
    }

    private void failTree(TupleTrees.Tree tree, long now) {
        metrics.failedCount++;
        executor.callCounter++;
        spout.fail(tree.messageId);
        executor.callCounter++;
        if (hasHooks()) {
            new SpoutFailInfo(tree.messageId, id, getLatencyMillis(tree, now)).applyOn(context);
        }
    }

    private void ackTree(TupleTrees.Tree tree, long now) {
        metrics.ackedCount++;
        executor.callCounter++;
        spout.ack(tree.messageId);
        executor.callCounter++;
        if (hasHooks()) {
            new SpoutAckInfo(tree.messageId, id, getLatencyMillis(tree, now)).applyOn(context);
        }
    }

    private static long getLatencyMillis(TupleTrees.Tree tree, long now) {
        return TimeUnit.NANOSECONDS.toMillis(now - tree.startTime);
    }

    /** Answers {@code request}, unless another thread has. This calls no user code. */
    void completeSync(Message.Sync request) {
        if (!pendingSync.compareAndSet(request, null)) {
            return;
        }
        isPaused = request.isPaused();
        if (request.isFinal()) {
            stop();
        }
        synchronized (this) {
            sealTrees(request.epoch());
            finalEpoch = request.isFinal() ? request.epoch() : finalEpoch;
        }
        confirmSync(request);
    }

    private void sealTrees(long epoch) {
        sealedTrees.add(new SealedTrees(epoch, completeTrees));
        completeTrees = new ArrayList<>();
    }

    void handleCommit(long epoch) {
        long now = System.nanoTime();
        takeSealedTrees(epoch).forEach(tree -> ackTree(tree, now));
    }

    /** Removes and returns the complete trees that the checkpoint {@code epoch} covers. */
    private synchronized List<TupleTrees.Tree> takeSealedTrees(long epoch) {
        // No bolt acks after its final snapshot, so that checkpoint also covers the trees that completed later.
        if (epoch >= finalEpoch) {
            sealTrees(epoch);
        }
        List<TupleTrees.Tree> covered = new ArrayList<>();
        while (!sealedTrees.isEmpty() && sealedTrees.peek().epoch() <= epoch) {
            covered.addAll(sealedTrees.remove().trees());
        }
        unackedCount -= covered.size();
        return covered;
    }

    @Override
    public List<Integer> emit(String streamId, List<Object> tuple, Object messageId) {
        return emitter.emitTuple(streamId, null, tuple, messageId, null);
    }

    @Override
    public void emitDirect(int taskId, String streamId, List<Object> tuple, Object messageId) {
        emitter.emitTuple(streamId, taskId, tuple, messageId, null);
    }

    @Override
    public long getPendingCount() {
        return pendingCount + unackedCount;
    }
}
