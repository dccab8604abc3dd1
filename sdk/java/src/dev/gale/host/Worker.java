package dev.gale.host;

import com.esotericsoftware.kryo.io.Input;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.shade.net.minidev.json.JSONValue;

/** The Java tasks of one worker in one run. */
final class Worker {
    private static final long WATCHDOG_INTERVAL_MILLIS = 5;
    private static final long HEARTBEAT_INTERVAL_MILLIS = 500;
    private static final long USER_METRICS_INTERVAL_MILLIS = 5000;
    /** The worker kills this process after 5 seconds. */
    private static final long CLOSE_TIMEOUT_NANOS = TimeUnit.SECONDS.toNanos(3);

    final Connection connection;
    final Plan plan;
    final Contexts contexts;
    /** The components are being closed, so their gauges and background threads may fail. */
    volatile boolean isClosing;
    /** The local tasks by id. The other elements are null. */
    private final Task[] tasksById;
    private final List<Task> tasks = new ArrayList<>();
    private final List<Executor> executors = new ArrayList<>();
    private final List<IWorkerHook> hooks = new ArrayList<>();

    Worker(Connection connection, Plan plan) throws IOException {
        this.connection = connection;
        this.plan = plan;
        contexts = new Contexts(plan);
        tasksById = new Task[plan.placements.size()];
        for (int id = 1; id < tasksById.length; id++) {
            Plan.Placement placement = plan.placements.get(id);
            if (placement.component().java() == null || !plan.isLocal(id)) {
                continue;
            }
            if (placement.executor() == id) {
                executors.add(placement.component().isSpout() ? new SpoutExecutor(this, id) : new BoltExecutor(this, id));
            }
            Executor executor = executors.get(executors.size() - 1);
            tasksById[id] = executor.createTask(id);
            executor.tasks.add(tasksById[id]);
            tasks.add(tasksById[id]);
        }
    }

    /** Returns the executor of {@code task}, or null if that is in another JVM. */
    Executor findExecutor(int task) {
        return tasksById[task] == null ? null : tasksById[task].executor;
    }

    /** Runs the tasks until the worker ends the run, and then closes them. */
    void runTasks() throws IOException, ClassNotFoundException, InterruptedException {
        StoredTupleSerializer.worker = this;
        schedulePeriodically("watchdog", WATCHDOG_INTERVAL_MILLIS, this::checkExecutors);
        schedulePeriodically("heartbeat", HEARTBEAT_INTERVAL_MILLIS, () -> sendMetrics(TaskMetrics::reportActivity));
        // A gauge may block, so it must not delay the heartbeat.
        schedulePeriodically("user-metrics", USER_METRICS_INTERVAL_MILLIS, () -> {
            if (!isClosing) {
                sendMetrics(metrics -> metrics.reportUserMetrics(contexts.metricRegistry));
            }
        });
        for (String serialized : plan.description.<List<String>>get("workerHooks", List.of())) {
            IWorkerHook hook = Components.deserializeObject(serialized, IWorkerHook.class);
            hook.start(contexts.config, contexts.workerContext);
            hooks.add(hook);
        }
        executors.forEach(executor -> executor.thread.start());
        for (Connection.Frame frame = connection.readFrame(); frame != null; frame = connection.readFrame()) {
            dispatchFrame(frame.type(), tasksById[frame.target()], frame.payload());
        }
        isClosing = true;
        tasks.forEach(Task::stop);
        executors.forEach(executor -> executor.postMessage(new Message.Shutdown()));
        long deadline = System.nanoTime() + CLOSE_TIMEOUT_NANOS;
        for (Executor executor : executors) {
            TimeUnit.NANOSECONDS.timedJoin(executor.thread, deadline - System.nanoTime());
        }
        hooks.forEach(IWorkerHook::shutdown);
        sendMetrics(TaskMetrics::reportActivity);
    }

    private void dispatchFrame(int type, Task task, byte[] payload) {
        Executor executor = task.executor;
        switch (type) {
            case Protocol.TUPLES -> executor.postMessage(new Message.RemoteTuples(payload));
            case Protocol.ACKS -> executor.postMessage(new Message.Acks(new Input(payload).readLongs(payload.length / Long.BYTES)));
            case Protocol.CREDIT -> {
                Input credit = new Input(payload);
                executor.outbox.addChannelCredit(credit.readInt(), credit.readInt(), credit.readInt());
            }
            case Protocol.INPUT -> executor.postRequest(new Message.InputRows(task, payload));
            case Protocol.OUTPUT_CREDIT -> task.addRowCredit((int) Rows.readRow(payload).getLong(0));
            case Protocol.RESTORE -> {
                List<Object> entry = Rows.readRow(payload).values();
                ((BoltTask) task).state.restoreEntry((byte[]) entry.get(0), (byte[]) entry.get(1));
            }
            case Protocol.START -> task.started.countDown();
            case Protocol.SYNC -> requestSync(task, Rows.readRow(payload));
            case Protocol.COMMITTED -> executor.postMessage(new Message.Committed(task, Rows.readRow(payload).getLong(0)));
            default -> throw new IllegalArgumentException("the worker sent a message of the unknown type " + type);
        }
    }

    private static void requestSync(Task task, Rows.Row row) {
        Message.Sync request = new Message.Sync(
                task, row.getLong(0), (Boolean) row.values().get(1), (Boolean) row.values().get(2), System.nanoTime());
        if (task instanceof SpoutTask spout) {
            spout.pendingSync.set(request);
        }
        task.executor.postRequest(request);
    }

    /** Flushes the output of executors that are blocked in user code, and detects those that hang. */
    private void checkExecutors() {
        for (Executor executor : executors) {
            long now = System.nanoTime();
            executor.outbox.flushIfOlder(now, Outbox.MAX_DELAY_NANOS);
            executor.checkProgress(now);
        }
    }

    private void sendMetrics(Function<TaskMetrics, Map<String, Object>> report) {
        List<Map<String, Object>> reports = tasks.stream().map(task -> report.apply(task.metrics)).toList();
        connection.sendText(Protocol.METRICS, 0, JSONValue.toJSONString(reports));
    }

    private void schedulePeriodically(String name, long intervalMillis, Runnable action) {
        ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor(body -> new Thread(body, "gale-" + name));
        timer.scheduleWithFixedDelay(() -> {
            try {
                action.run();
            } catch (Throwable error) {
                failRun(0, error);
            }
        }, 0, intervalMillis, TimeUnit.MILLISECONDS);
    }

    /** Ends the JVM, as Storm does for an uncaught exception. The workers restart from the last checkpoint. */
    void failRun(int task, Throwable error) {
        Main.exitWithError(connection, task, error);
    }
}
