package dev.gale.host;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Batches everything that one executor sends: tuples, acks, credit and rows for the worker.
 *
 * <p>User code may emit from any thread, so {@link #lock} must be held for each call unless noted. Nothing waits for
 * another executor while holding it. A sender waits for credit before it emits, so a flush never blocks and each
 * inbox is bounded by the windows of its senders.
 */
final class Outbox {
    /** Under load, output is buffered for this long. */
    static final long MAX_DELAY_NANOS = 4_000_000;
    private static final int MAX_BATCH_SIZE = 1024;
    private static final int MAX_BATCH_BYTES = 256 << 10;
    private static final int INITIAL_WINDOW = 4;

    /** The sending end of a flow-controlled connection. Its counts are in tuples. */
    static class Window {
        /** This includes the buffered tuples. */
        int inFlightCount;
        int limit = INITIAL_WINDOW;

        final boolean hasCredit() {
            return inFlightCount < limit;
        }
    }

    /** The connection to one other executor. */
    static final class Channel extends Window {
        private final int executor;
        private final int worker;
        /** The receiver, if it is in this JVM. */
        private final Executor local;
        private List<HostTuple> tuples = new ArrayList<>();
        private final Buffer encoded = new Buffer();
        private int bufferedCount;
        private long[] updates = new long[0];
        private int updateLength;
        private boolean isDirty;

        private Channel(int executor, int worker, Executor local) {
            this.executor = executor;
            this.worker = worker;
            this.local = local;
        }
    }

    /** The rows of one task and stream that go to the worker. {@code directTask} is 0 unless they are direct. */
    static final class RowBuffer {
        private final Task task;
        private final int stream;
        private final int directTask;
        private final Buffer rows = new Buffer();

        RowBuffer(Task task, int stream, int directTask) {
            this.task = task;
            this.stream = stream;
            this.directTask = directTask;
        }
    }

    final ReentrantLock lock = new ReentrantLock();
    /** The number of threads that wait for credit. */
    volatile int waitingCount;
    private final Condition creditAdded = lock.newCondition();
    private final Worker worker;
    private final Executor owner;
    private final TupleCodec codec;
    /** The channels by the id of any task of their executor. */
    private final Channel[] channels;
    private final List<Channel> dirtyChannels = new ArrayList<>();
    private final List<RowBuffer> dirtyRows = new ArrayList<>();
    /** The frames for the JVM of each other worker. */
    private final Buffer[] relayed;
    private final Buffer frames = new Buffer();
    private volatile boolean isDirty;
    private long dirtyTime;
    private boolean isBatchFull;

    Outbox(Worker worker, Executor owner) {
        this.worker = worker;
        this.owner = owner;
        codec = new TupleCodec(worker);
        channels = new Channel[worker.plan.placements.size()];
        relayed = new Buffer[worker.plan.workerCount];
        Arrays.setAll(relayed, index -> new Buffer());
    }

    Channel getChannel(int task) {
        if (channels[task] == null) {
            Plan.Placement placement = worker.plan.placements.get(task);
            int executor = placement.executor();
            channels[task] = executor == task
                    ? new Channel(executor, placement.worker(), worker.findExecutor(executor))
                    : getChannel(executor);
        }
        return channels[task];
    }

    /**
     * Releases the lock until {@code window} has credit, or {@code task} has stopped. A task that blocks a barrier
     * exceeds its row window, by the output of the messages that precede the other task's request.
     */
    void awaitCredit(Window window, Task task) {
        if (mayEmit(window, task)) {
            return;
        }
        flush();
        long startTime = System.nanoTime();
        waitingCount++;
        while (!mayEmit(window, task)) {
            creditAdded.awaitUninterruptibly();
        }
        waitingCount--;
        task.metrics.backpressuredNanos += System.nanoTime() - startTime;
    }

    private static boolean mayEmit(Window window, Task task) {
        return window.hasCredit() || task.isStopped || (window == task.rowWindow && task.isBlockingBarrier());
    }

    /** Returns the credit of the executor {@code receiver}. The caller must hold no outbox's lock. */
    void addChannelCredit(int receiver, int consumedCount, int limit) {
        runAndSignal(() -> {
            Channel channel = getChannel(receiver);
            channel.inFlightCount -= consumedCount;
            channel.limit = limit;
        });
    }

    /** Runs {@code update} with the lock, and wakes the threads that wait for credit. */
    void runAndSignal(Runnable update) {
        lock.lock();
        try {
            update.run();
            creditAdded.signalAll();
        } finally {
            lock.unlock();
        }
    }

    void addTuple(Plan.Stream stream, int sourceTask, int targetTask, List<Object> values, long[] anchors, long time) {
        Channel channel = getChannel(targetTask);
        if (channel.local != null) {
            channel.tuples.add(
                    new HostTuple(worker.contexts.workerContext, stream, sourceTask, targetTask, values, anchors, time));
        } else {
            codec.writeTuple(channel.encoded, stream, sourceTask, targetTask, values, anchors, time);
        }
        channel.inFlightCount++;
        // With two batches in a window, the receiver can work while the next one fills.
        isBatchFull |= ++channel.bufferedCount >= Math.min(MAX_BATCH_SIZE, channel.limit / 2)
                || channel.encoded.position() >= MAX_BATCH_BYTES;
        markDirty(channel);
    }

    void addRow(RowBuffer buffer, List<Object> values, long time) {
        boolean wasEmpty = buffer.rows.isEmpty();
        Rows.writeTimedRow(buffer.rows, time, values);
        if (wasEmpty) {
            dirtyRows.add(buffer);
            markDirty();
        }
        buffer.task.rowWindow.inFlightCount++;
        isBatchFull |= buffer.rows.position() >= MAX_BATCH_BYTES / 4;
    }

    /** Queues an update for {@link TupleTrees#applyUpdates}. Consecutive acks in one tree are merged. */
    void addUpdate(long root, long value) {
        Channel channel = getChannel(TupleTrees.getExecutor(root));
        int length = channel.updateLength;
        if (length > 0 && channel.updates[length - 2] == root && (root & TupleTrees.SIGNAL) == 0) {
            channel.updates[length - 1] ^= value;
            return;
        }
        if (length == channel.updates.length) {
            channel.updates = Arrays.copyOf(channel.updates, Math.max(16, 2 * length));
        }
        channel.updates[length] = root;
        channel.updates[length + 1] = value;
        channel.updateLength += 2;
        markDirty(channel);
    }

    /** Queues credit for the executor {@code sender} in another JVM. */
    void addRemoteCredit(int sender, int consumedCount, int limit) {
        Buffer out = relayed[worker.plan.placements.get(sender).worker()];
        int start = out.beginFrame(Protocol.CREDIT, sender);
        out.writeInts(new int[] {owner.id, consumedCount, limit}, 0, 3);
        out.endFrame(start);
        markDirty();
    }

    /** Flushes, and then sends a frame to the worker. The caller need not hold the lock. */
    void sendAfterOutput(int type, Task task, Buffer payload) {
        lock.lock();
        try {
            flush();
            frames.moveToFrame(type, task.id, payload);
            worker.connection.sendFrames(frames);
        } finally {
            lock.unlock();
        }
    }

    private void markDirty(Channel channel) {
        if (!channel.isDirty) {
            channel.isDirty = true;
            dirtyChannels.add(channel);
            markDirty();
        }
    }

    private void markDirty() {
        if (!isDirty) {
            dirtyTime = System.nanoTime();
            isDirty = true;
            owner.wakeUp();
        }
    }

    void flushIfFull() {
        if (isBatchFull) {
            flush();
        }
    }

    /** Flushes if the oldest buffered output has at least this age. The caller need not hold the lock. */
    void flushIfOlder(long now, long minAgeNanos) {
        if (isDirty && (minAgeNanos == 0 || now - dirtyTime >= minAgeNanos)) {
            lock.lock();
            try {
                flush();
            } finally {
                lock.unlock();
            }
        }
    }

    /** Sends rows before acks, since a complete tree lets the watermark pass the rows that belong to it. */
    void flush() {
        for (RowBuffer buffer : dirtyRows) {
            int start = frames.beginFrame(Protocol.OUTPUT, buffer.task.id);
            Rows.writeRow(frames, buffer.stream, buffer.directTask);
            frames.moveFrom(buffer.rows);
            frames.endFrame(start);
        }
        for (Channel channel : dirtyChannels) {
            if (channel.local == null) {
                encodeRemote(channel, relayed[channel.worker]);
            }
        }
        for (int index = 0; index < relayed.length; index++) {
            if (!relayed[index].isEmpty()) {
                frames.moveToFrame(Protocol.RELAY, index, relayed[index]);
            }
        }
        if (!frames.isEmpty()) {
            worker.connection.sendFrames(frames);
        }
        for (Channel channel : dirtyChannels) {
            if (channel.local != null) {
                deliverLocally(channel);
            }
            channel.bufferedCount = 0;
            channel.updateLength = 0;
            channel.isDirty = false;
        }
        dirtyRows.clear();
        dirtyChannels.clear();
        isBatchFull = false;
        isDirty = false;
    }

    private void encodeRemote(Channel channel, Buffer out) {
        if (channel.bufferedCount > 0) {
            int start = out.beginFrame(Protocol.TUPLES, channel.executor);
            out.writeInt(owner.id);
            out.moveFrom(channel.encoded);
            out.endFrame(start);
        }
        if (channel.updateLength > 0) {
            int start = out.beginFrame(Protocol.ACKS, channel.executor);
            out.writeLongs(channel.updates, 0, channel.updateLength);
            out.endFrame(start);
        }
    }

    private void deliverLocally(Channel channel) {
        if (channel.bufferedCount > 0) {
            channel.local.postMessage(new Message.LocalTuples(owner.id, channel.tuples));
            channel.tuples = new ArrayList<>(channel.bufferedCount);
        }
        if (channel.updateLength > 0) {
            channel.local.postMessage(new Message.Acks(Arrays.copyOf(channel.updates, channel.updateLength)));
        }
    }
}
