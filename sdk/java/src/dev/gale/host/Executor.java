package dev.gale.host;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.storm.Config;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.utils.ObjectReader;

/** A thread that runs some tasks of one component, as in Storm. User code may block it. */
abstract class Executor {
    static final long HOUSEKEEPING_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(100);
    /** A window may hold a tuple for the entire message timeout, and its ack must still be in time. */
    private static final long TIMEOUT_GRACE_NANOS = TimeUnit.SECONDS.toNanos(1);
    /** {@code open} and {@code prepare} may take at least this long, which is Storm's default for a task's launch. */
    private static final long MIN_OPEN_TIMEOUT_NANOS = TimeUnit.SECONDS.toNanos(120);

    final Worker worker;
    /** The id of the first task. The ids of an executor's tasks are consecutive. */
    final int id;
    final Plan.Component component;
    final List<Task> tasks = new ArrayList<>();
    final Outbox outbox;
    final TupleTrees trees;
    final Thread thread;
    final boolean isAcking;
    /** The task whose code was called last, to which an exception is attributed. */
    Task currentTask;
    /** It is odd while the thread is in user code. The watchdog tolerates a stale value. */
    long callCounter;
    private long observedCounter;
    private long observedTime;
    private final long callTimeoutNanos;
    private volatile boolean isOpening = true;
    private final Queue<Message> inbox = new ConcurrentLinkedQueue<>();
    private final long messageTimeoutNanos;
    private volatile boolean isParked;
    private boolean isShutDown;
    private long nextHousekeepingTime = System.nanoTime();

    Executor(Worker worker, int id) {
        this.worker = worker;
        this.id = id;
        component = worker.plan.placements.get(id).component();
        outbox = new Outbox(worker, this);
        trees = new TupleTrees(id);
        thread = new Thread(this::runThread, component.id() + "-executor-" + id);
        callTimeoutNanos = TimeUnit.MILLISECONDS.toNanos(worker.plan.description.getLong("timeoutMillis"));
        Map<String, Object> config = worker.contexts.config;
        isAcking = ObjectReader.getInt(config.get(Config.TOPOLOGY_ACKER_EXECUTORS), 1) > 0;
        long timeoutSeconds = ObjectReader.getInt(config.get(Config.TOPOLOGY_MESSAGE_TIMEOUT_SECS));
        messageTimeoutNanos = ObjectReader.getBoolean(config.get(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS), true)
                ? TimeUnit.SECONDS.toNanos(timeoutSeconds) + TIMEOUT_GRACE_NANOS
                : Long.MAX_VALUE / 4;
    }

    abstract Task createTask(int taskId);

    /** Handles a message that is specific to spouts or to bolts. */
    abstract void handleMessage(Message message);

    /** Handles trees that are no longer pending. The outbox's lock is not held. */
    abstract void handleResolvedTrees(List<TupleTrees.Tree> resolved, long now);

    /** Does the work that no message triggers. Returns the time for which there is no further such work. */
    abstract long pollTasks(long now);

    /** Returns the event time of the tuple that the calling thread is executing, or {@link Rows#NO_TIME}. */
    abstract long getInputTime();

    /** Intervenes if the thread is blocked in user code. The watchdog calls this. */
    void checkProgress(long now) {
        long counter = callCounter;
        long timeoutNanos = isOpening ? Math.max(callTimeoutNanos, MIN_OPEN_TIMEOUT_NANOS) : callTimeoutNanos;
        if (counter != observedCounter || counter % 2 == 0 || outbox.waitingCount > 0) {
            observedCounter = counter;
            observedTime = now;
        } else if (now - observedTime >= timeoutNanos) {
            observedTime = now;
            Throwable hang = new IllegalStateException(
                    "a call has not returned within " + TimeUnit.NANOSECONDS.toSeconds(timeoutNanos) + "s (`java.timeout`)");
            hang.setStackTrace(thread.getStackTrace());
            handleHang(hang);
        }
    }

    /** Handles a call of user code that has exceeded its timeout. The watchdog calls this. */
    void handleHang(Throwable hang) {
        worker.failRun(currentTask.id, hang);
    }

    /** Posts {@code request}, and wakes the emits that must not delay it; see {@link Task#isBlockingBarrier}. */
    final void postRequest(Message.Request request) {
        outbox.runAndSignal(request.task().queuedRequestCount::incrementAndGet);
        postMessage(request);
    }

    final void postMessage(Message message) {
        inbox.add(message);
        wakeUp();
    }

    final void wakeUp() {
        if (isParked) {
            LockSupport.unpark(thread);
        }
    }

    private void runThread() {
        try {
            openTasks();
            while (!isShutDown) {
                runIteration();
            }
            if (component.isSpout()) {
                updateTrees(() -> trees.expireTrees(System.nanoTime() + 1));
            }
            for (Task task : tasks) {
                currentTask = task;
                task.closeComponent();
                task.context.getHooks().forEach(ITaskHook::cleanup);
            }
        } catch (Throwable error) {
            worker.failRun(currentTask.id, error);
        }
    }

    private void openTasks() throws InterruptedException, IOException, ReflectiveOperationException {
        Map<String, Object> executorData = new HashMap<>();
        for (Task task : tasks) {
            currentTask = task;
            callCounter++;
            Object object = task.createComponent(executorData);
            callCounter++;
            task.started.await();
            callCounter++;
            task.openComponent(object);
            callCounter++;
            task.metrics.isPrepared.set(true);
        }
        isOpening = false;
    }

    private void runIteration() {
        Message message = inbox.poll();
        if (message instanceof Message.Acks acks) {
            updateTrees(() -> trees.applyUpdates(acks.updates(), System.nanoTime()));
        } else if (message instanceof Message.Shutdown) {
            isShutDown = true;
            return;
        } else if (message != null) {
            handleMessage(message);
            if (message instanceof Message.Request request) {
                request.task().queuedRequestCount.decrementAndGet();
            }
        }
        long now = System.nanoTime();
        boolean isInboxEmpty = inbox.isEmpty();
        // A spout's queued acks precede its timeouts.
        if (now - nextHousekeepingTime >= 0 && (isInboxEmpty || !component.isSpout())) {
            nextHousekeepingTime = now + HOUSEKEEPING_INTERVAL_NANOS;
            updateTrees(() -> trees.expireTrees(now - messageTimeoutNanos));
            tasks.forEach(task -> task.metrics.pollLegacyMetrics(now));
        }
        long idleNanos = isInboxEmpty || !component.isSpout() ? pollTasks(now) : 0;
        if (idleNanos == 0 || !isInboxEmpty) {
            outbox.flushIfOlder(now, Outbox.MAX_DELAY_NANOS);
            return;
        }
        // The flag is set first, so that neither a message nor output from another thread can be missed.
        isParked = true;
        outbox.flushIfOlder(now, 0);
        if (inbox.isEmpty()) {
            // User code may have left the thread interrupted, which would make parking a busy loop.
            Thread.interrupted();
            LockSupport.parkNanos(this, Math.min(idleNanos, HOUSEKEEPING_INTERVAL_NANOS));
        }
        isParked = false;
    }

    /** Runs {@code update} with the outbox's lock, and then handles the resolved trees without it. */
    final void updateTrees(Runnable update) {
        List<TupleTrees.Tree> resolved;
        outbox.lock.lock();
        try {
            update.run();
            resolved = trees.takeResolved();
        } finally {
            outbox.lock.unlock();
        }
        if (!resolved.isEmpty()) {
            handleResolvedTrees(resolved, System.nanoTime());
        }
    }
}
