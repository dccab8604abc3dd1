package dev.gale.host;

import java.util.Collection;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.IOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.topology.IStatefulBolt;
import org.apache.storm.tuple.Tuple;

/** The task of a bolt. */
final class BoltTask extends Task implements IOutputCollector {
    final TaskState state = new TaskState(this);
    private Consumer<Tuple> execute;
    private Runnable cleanup;
    /** The final snapshot has begun, and may lack the effects of what other threads ack from now on. */
    private volatile boolean isFinishing;

    BoltTask(Worker worker, Executor executor, int id) {
        super(worker, executor, id);
    }

    @Override
    void openComponent(Object object) {
        boolean isStateful = object instanceof IStatefulBolt;
        if (isStateful != component.java().getBoolean("stateful")) {
            throw new IllegalArgumentException("`java.stateful` must be " + isStateful + " for " + component.java().getString("class"));
        }
        if (object instanceof IStatefulBolt<?> bolt) {
            execute = bolt::execute;
            cleanup = bolt::cleanup;
            state.prepareBolt(bolt, new OutputCollector(this));
        } else if (object instanceof IBolt bolt) {
            execute = bolt::execute;
            cleanup = bolt::cleanup;
            bolt.prepare(config, context, new OutputCollector(this));
        } else {
            throw new IllegalArgumentException(object.getClass().getName() + " is not a bolt");
        }
    }

    @Override
    void closeComponent() {
        cleanup.run();
    }

    void executeTuple(HostTuple tuple) {
        if (isStopped) {
            return;
        }
        if (!hasHooks()) {
            execute.accept(tuple);
            return;
        }
        long startTime = System.nanoTime();
        tuple.setProcessSampleStartTime(System.currentTimeMillis());
        execute.accept(tuple);
        new BoltExecuteInfo(tuple, id, TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startTime)).applyOn(context);
    }

    /** Sends the changes of the state and all output, and then confirms {@code request}. */
    void completeSync(Message.Sync request) {
        isFinishing |= request.isFinal();
        // The bolt may emit and ack in `prePrepare` and `preCommit`, so the task stops only afterwards.
        state.sendChanges();
        if (request.isFinal()) {
            stop();
        }
        confirmSync(request);
    }

    @Override
    public List<Integer> emit(String streamId, Collection<Tuple> anchors, List<Object> tuple) {
        return emitter.emitTuple(streamId, null, tuple, null, anchors);
    }

    @Override
    public void emitDirect(int taskId, String streamId, Collection<Tuple> anchors, List<Object> tuple) {
        emitter.emitTuple(streamId, taskId, tuple, null, anchors);
    }

    @Override
    public void ack(Tuple input) {
        metrics.ackedCount++;
        updateTrees(input, 0, 0);
        if (hasHooks()) {
            new BoltAckInfo(input, id, getLatencyMillis(input)).applyOn(context);
        }
    }

    @Override
    public void fail(Tuple input) {
        metrics.failedCount++;
        updateTrees(input, TupleTrees.SIGNAL, TupleTrees.FAIL);
        if (hasHooks()) {
            new BoltFailInfo(input, id, getLatencyMillis(input)).applyOn(context);
        }
    }

    @Override
    public void resetTimeout(Tuple input) {
        updateTrees(input, TupleTrees.SIGNAL, TupleTrees.RESET);
    }

    /** Sends {@code signal} to each tree of {@code input} if {@code flag} is set, and otherwise an ack. */
    private void updateTrees(Tuple input, long flag, long signal) {
        if (!(input instanceof HostTuple tuple) || tuple.anchors.length == 0) {
            return;
        }
        Outbox outbox = executor.outbox;
        outbox.lock.lock();
        try {
            if (isStopped || (isFinishing && Thread.currentThread() != executor.thread)) {
                return;
            }
            for (int index = 0; index < tuple.anchors.length; index += 2) {
                long value = flag == 0 ? tuple.anchors[index + 1] ^ tuple.getAckVal() : signal;
                outbox.addUpdate(tuple.anchors[index] | flag, value);
            }
        } finally {
            outbox.lock.unlock();
        }
    }

    /** Returns -1 if the latency is unknown, as Storm does. */
    private static long getLatencyMillis(Tuple input) {
        Long startTime = input instanceof HostTuple tuple ? tuple.getProcessSampleStartTime() : null;
        return startTime == null ? -1 : System.currentTimeMillis() - startTime;
    }
}
