package dev.gale.host;

import com.esotericsoftware.kryo.io.Input;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.ObjectReader;

/** Passes tuples and ticks to the tasks of a bolt, and grants credit to their senders. */
final class BoltExecutor extends Executor {
    /** All senders together may queue as much as the executor processes in this time. */
    private static final double QUEUE_NANOS = TimeUnit.MILLISECONDS.toNanos(50);
    /** This keeps a slow bolt supplied while its credit is on the way. */
    private static final int MIN_CAPACITY = 16;
    private static final int MIN_WINDOW = 2;
    private static final int MAX_WINDOW = 4096;
    private static final Plan.Stream TICKS = new Plan.Stream(
            -1, -1, Constants.SYSTEM_COMPONENT_ID, Constants.SYSTEM_TICK_STREAM_ID, new Fields("rate_secs"), List.of());

    private final TupleCodec codec;
    private final long senderCount;
    /** The number of tuples that all senders together may queue. */
    private double capacity;
    private long inputTime = Rows.NO_TIME;
    /** It is negative until the first poll, and 0 without ticks. */
    private long tickIntervalNanos = -1;
    private long nextTickTime;

    BoltExecutor(Worker worker, int id) {
        super(worker, id);
        codec = new TupleCodec(worker);
        senderCount = Math.max(1, worker.plan.components.stream()
                .filter(source -> component.inputs().stream().anyMatch(edge -> edge.stream().componentId().equals(source.id())))
                .flatMap(source -> source.tasks().stream())
                .filter(task -> worker.plan.placements.get(task).executor() == task)
                .count());
    }

    @Override
    Task createTask(int taskId) {
        return new BoltTask(worker, this, taskId);
    }

    @Override
    void handleMessage(Message message) {
        if (message instanceof Message.LocalTuples batch) {
            int limit = executeBatch(batch.tuples(), true);
            worker.findExecutor(batch.sender()).outbox.addChannelCredit(id, batch.tuples().size(), limit);
        } else if (message instanceof Message.RemoteTuples batch) {
            executeRemoteTuples(new Input(batch.payload()));
        } else if (message instanceof Message.InputRows rows) {
            executeRows(rows.task(), new Input(rows.payload()));
        } else if (message instanceof Message.Sync request) {
            currentTask = request.task();
            callCounter++;
            ((BoltTask) request.task()).completeSync(request);
            callCounter++;
        }
    }

    private void executeRemoteTuples(Input in) {
        int sender = in.readInt();
        List<HostTuple> tuples = new ArrayList<>();
        while (in.position() < in.limit()) {
            tuples.add(codec.readTuple(in));
        }
        int limit = executeBatch(tuples, true);
        outbox.runAndSignal(() -> outbox.addRemoteCredit(sender, tuples.size(), limit));
    }

    /** Executes rows from the worker, each as the root of a tree. The first row has the input, sender and first id. */
    private void executeRows(Task task, Input in) {
        Rows.Row header = Rows.readRow(in);
        Plan.Stream stream = component.inputs().get((int) header.getLong(0)).stream();
        List<HostTuple> tuples = new ArrayList<>();
        List<TupleTrees.Tree> created = new ArrayList<>();
        long now = System.nanoTime();
        while (in.position() < in.limit()) {
            Rows.Row row = Rows.readRow(in);
            TupleTrees.Tree tree = trees.createTree(task, header.getLong(2) + tuples.size(), now);
            tree.checksum = isAcking ? Emitter.generateId() : 0;
            long[] anchors = isAcking ? new long[] {tree.root, tree.checksum} : HostTuple.UNANCHORED;
            created.add(tree);
            tuples.add(new HostTuple(
                    worker.contexts.workerContext, stream, (int) header.getLong(1), task.id, row.values(), anchors, row.time()));
        }
        executeBatch(tuples, false);
        // Acks are applied only between messages, so none can precede this.
        updateTrees(() -> created.forEach(trees::trackTree));
        outbox.sendAfterOutput(Protocol.INPUT_CREDIT, task, new Buffer());
    }

    /** Returns the window for each sender. */
    private int executeBatch(List<HostTuple> tuples, boolean isCounted) {
        long startTime = System.nanoTime();
        for (int index = 0; index < tuples.size(); index++) {
            executeTuple(tuples.get(index));
            currentTask.metrics.receivedCount += isCounted ? 1 : 0;
        }
        long elapsedNanos = System.nanoTime() - startTime;
        // The worker measures the time for which it waits for its own rows.
        for (int index = 0; isCounted && index < tasks.size(); index++) {
            tasks.get(index).metrics.busyNanos += elapsedNanos / tasks.size();
        }
        // Averaging rates, and not durations, recovers at once from a slow call such as the first connection.
        double estimate = Math.min(MAX_WINDOW * senderCount, QUEUE_NANOS * tuples.size() / Math.max(1, elapsedNanos));
        // Under backpressure, a batch that fits in the remaining credit overestimates the rate, so growth is limited.
        capacity = Math.max(MIN_CAPACITY, Math.min(2 * capacity, (capacity + estimate) / 2));
        return (int) Math.max(MIN_WINDOW, capacity / senderCount);
    }

    private void executeTuple(HostTuple tuple) {
        currentTask = tasks.get(tuple.targetTask - id);
        inputTime = tuple.time;
        callCounter++;
        ((BoltTask) currentTask).executeTuple(tuple);
        callCounter++;
        inputTime = Rows.NO_TIME;
    }

    @Override
    void handleResolvedTrees(List<TupleTrees.Tree> resolved, long now) {
        Map<Task, Buffer> outcomes = new HashMap<>();
        for (TupleTrees.Tree tree : resolved) {
            String failure = switch (tree.outcome) {
                case ACKED -> null;
                case FAILED -> "a Java bolt has failed the tuple, or a tuple that is anchored to it";
                case TIMED_OUT -> "the tuple was not fully acked within `" + Config.TOPOLOGY_MESSAGE_TIMEOUT_SECS + "`";
            };
            Rows.writeRow(outcomes.computeIfAbsent(tree.task, task -> new Buffer()), tree.messageId, failure);
        }
        outcomes.forEach((task, rows) -> outbox.sendAfterOutput(Protocol.OUTCOMES, task, rows));
    }

    @Override
    long pollTasks(long now) {
        if (tickIntervalNanos < 0) {
            long millis = component.description().getLong("tickMillis");
            int seconds = ObjectReader.getInt(tasks.get(0).config.get(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS), 0);
            tickIntervalNanos = TimeUnit.MILLISECONDS.toNanos(millis > 0 ? millis : 1000L * Math.max(0, seconds));
            nextTickTime = now + tickIntervalNanos;
        }
        if (tickIntervalNanos == 0) {
            return Long.MAX_VALUE;
        }
        if (now - nextTickTime < 0) {
            return nextTickTime - now;
        }
        for (Task task : tasks) {
            Values seconds = new Values((int) TimeUnit.NANOSECONDS.toSeconds(tickIntervalNanos));
            executeTuple(new HostTuple(worker.contexts.workerContext, TICKS, (int) Constants.SYSTEM_TASK_ID, task.id,
                    seconds, HostTuple.UNANCHORED, Rows.NO_TIME));
        }
        // Ticks keep their rate, but those that a long call has missed are not repeated.
        nextTickTime += tickIntervalNanos * (1 + (System.nanoTime() - nextTickTime) / tickIntervalNanos);
        return 0;
    }

    @Override
    long getInputTime() {
        return Thread.currentThread() == thread ? inputTime : Rows.NO_TIME;
    }
}
