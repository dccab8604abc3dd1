package dev.gale.host;

import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.storm.Config;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.IComponent;

/** One instance of a Java component. */
abstract class Task {
    private static final int MAX_ROWS_IN_FLIGHT = 4096;
    private static final long ERROR_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(1);

    final Worker worker;
    final Executor executor;
    final Plan.Component component;
    final int id;
    final int index;
    final TaskMetrics metrics;
    /** It is released when the worker has sent the task's state. */
    final CountDownLatch started = new CountDownLatch(1);
    /** After its final snapshot, a task receives, emits and acks nothing. */
    volatile boolean isStopped;
    /** The number of {@link Message.Request}s for this task that its executor has yet to complete. */
    final AtomicInteger queuedRequestCount = new AtomicInteger();
    Map<String, Object> config;
    TopologyContext context;
    Emitter emitter;

    // The outbox's lock guards these.
    final Outbox.Window rowWindow = new Outbox.Window();
    int pendingCount;
    long emitCount;

    private volatile long syncedEpoch;
    private long nextErrorTime = System.nanoTime();

    Task(Worker worker, Executor executor, int id) {
        this.worker = worker;
        this.executor = executor;
        this.id = id;
        component = worker.plan.placements.get(id).component();
        index = id - component.tasks().get(0);
        metrics = new TaskMetrics(id, component.streams().size() - 1);
    }

    /** Calls {@code open} or {@code prepare} on {@code object}. */
    abstract void openComponent(Object object);

    abstract void closeComponent();

    /** Creates the user's object, with its configuration and context. */
    final Object createComponent(Map<String, Object> executorData) throws IOException, ReflectiveOperationException {
        Object object = Components.createComponent(component.java());
        config = new HashMap<>(worker.contexts.config);
        // The configuration of a serialized component is already in the manifest.
        if (component.java().getString("object") == null) {
            Map<String, Object> declared = object instanceof IComponent source ? source.getComponentConfiguration() : null;
            config.putAll(declared == null ? Map.of() : declared);
        }
        config.putAll(component.java().getObject("config").map());
        context = worker.contexts.createTaskContext(id, config, executorData, metrics.legacyMetrics, metrics.isPrepared);
        emitter = new Emitter(worker, this);
        for (String hook : new Plan.Json(config).<List<String>>get(Config.TOPOLOGY_AUTO_TASK_HOOKS, List.of())) {
            context.addTaskHook((ITaskHook) Class.forName(hook).getConstructor().newInstance());
        }
        return object;
    }

    final boolean hasHooks() {
        return !context.getHooks().isEmpty();
    }

    /** The window grows with each consumed batch, so that the rows for a slow bolt stay few. */
    final void addRowCredit(int rowCount) {
        executor.outbox.runAndSignal(() -> {
            rowWindow.inFlightCount -= rowCount;
            rowWindow.limit = Math.min(rowWindow.limit + rowCount, MAX_ROWS_IN_FLIGHT);
        });
    }

    /** Sends all output, and then the answer to {@code request}. */
    final void confirmSync(Message.Sync request) {
        syncedEpoch = Math.max(syncedEpoch, request.epoch());
        executor.outbox.sendAfterOutput(Protocol.SYNCED, this, new Buffer());
    }

    /**
     * Returns whether this task has passed a barrier that another task of its executor needs the thread to reach.
     * A subscriber grants no row credit until it has both barriers, so waiting for it would deadlock.
     */
    final boolean isBlockingBarrier() {
        return executor.tasks.stream().anyMatch(other -> other.syncedEpoch < syncedEpoch && other.queuedRequestCount.get() > 0);
    }

    final void stop() {
        executor.outbox.runAndSignal(() -> isStopped = true);
    }

    /** Shows {@code error} in the log and the status. Like Storm, this limits the rate of reports. */
    public final synchronized void reportError(Throwable error) {
        metrics.errorCount++;
        if (!worker.isClosing && System.nanoTime() - nextErrorTime >= 0) {
            nextErrorTime = System.nanoTime() + ERROR_INTERVAL_NANOS;
            worker.connection.sendText(Protocol.ERROR, id, Failures.describeError(error));
        }
    }

    public final void flush() {
        executor.outbox.flushIfOlder(0, 0);
    }
}
