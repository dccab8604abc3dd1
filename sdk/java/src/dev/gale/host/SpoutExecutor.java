package dev.gale.host;

import java.util.List;
import java.util.concurrent.TimeUnit;

/** Polls the tasks of a spout, and reports the outcomes of their tuples to them. */
final class SpoutExecutor extends Executor {
    /** The pause after a call that has emitted nothing, which is also Storm's default. */
    private static final long IDLE_NANOS = TimeUnit.MILLISECONDS.toNanos(1);
    /** A call that takes this long waits for input, so batching its output would only delay it. */
    private static final long SLOW_CALL_NANOS = TimeUnit.MICROSECONDS.toNanos(200);
    /** A checkpoint waits this long for a call of the spout to return. */
    private static final long SYNC_TIMEOUT_NANOS = TimeUnit.SECONDS.toNanos(2);

    SpoutExecutor(Worker worker, int id) {
        super(worker, id);
    }

    @Override
    Task createTask(int taskId) {
        return new SpoutTask(worker, this, taskId);
    }

    @Override
    void handleMessage(Message message) {
        if (message instanceof Message.Sync request) {
            ((SpoutTask) request.task()).completeSync(request);
        } else if (message instanceof Message.Committed commit) {
            currentTask = commit.task();
            ((SpoutTask) commit.task()).handleCommit(commit.epoch());
        }
    }

    @Override
    void handleResolvedTrees(List<TupleTrees.Tree> resolved, long now) {
        for (TupleTrees.Tree tree : resolved) {
            currentTask = tree.task;
            ((SpoutTask) tree.task).handleResolvedTree(tree, now);
        }
    }

    @Override
    long pollTasks(long now) {
        boolean hasEmitted = false;
        for (int index = 0; index < tasks.size(); index++) {
            currentTask = tasks.get(index);
            hasEmitted |= ((SpoutTask) currentTask).pollSpout();
        }
        if (trees.hasResolved()) {
            updateTrees(() -> {});
        }
        if (!hasEmitted) {
            return IDLE_NANOS;
        }
        long elapsedNanos = System.nanoTime() - now;
        for (int index = 0; index < tasks.size(); index++) {
            tasks.get(index).metrics.busyNanos += elapsedNanos / tasks.size();
        }
        if (elapsedNanos >= SLOW_CALL_NANOS) {
            outbox.flushIfOlder(now, 0);
        }
        return 0;
    }

    @Override
    long getInputTime() {
        return Rows.NO_TIME;
    }

    @Override
    void handleHang(Throwable hang) {
        if (!((SpoutTask) currentTask).isInNextTuple) {
            super.handleHang(hang);
        } else if (tasks.stream().anyMatch(task -> ((SpoutTask) task).getPendingCount() > 0)) {
            // A spout may block until its source has input, but meanwhile it gets neither `ack` nor `fail`.
            currentTask.reportError(hang);
        }
    }

    @Override
    void checkProgress(long now) {
        super.checkProgress(now);
        for (Task task : tasks) {
            Message.Sync request = ((SpoutTask) task).pendingSync.get();
            if (request != null && task.metrics.isPrepared.get() && now - request.requestTime() >= SYNC_TIMEOUT_NANOS) {
                ((SpoutTask) task).completeSync(request);
            }
        }
    }
}
