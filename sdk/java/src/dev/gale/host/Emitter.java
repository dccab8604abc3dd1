package dev.gale.host;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.tuple.Tuple;

/** Routes and anchors the tuples that one task emits. */
final class Emitter {
    private static final class Route {
        Plan.Stream stream;
        final List<Groupings.Partitioner> partitioners = new ArrayList<>();
        boolean isDirect;
        /** Whether a bolt of another kind subscribes. The worker then counts the emitted tuples. */
        boolean hasWorkerSubscriber;
        Outbox.RowBuffer rows;
        final Map<Integer, Outbox.RowBuffer> directRows = new HashMap<>();
    }

    private final Task task;
    private final Executor executor;
    private final Outbox outbox;
    private final Map<String, Route> routes = new HashMap<>();

    Emitter(Worker worker, Task task) throws IOException, ClassNotFoundException {
        this.task = task;
        executor = task.executor;
        outbox = executor.outbox;
        List<Plan.Stream> streams = task.component.streams();
        for (Plan.Stream stream : streams.subList(0, streams.size() - 1)) {
            Route route = new Route();
            route.stream = stream;
            route.rows = new Outbox.RowBuffer(task, stream.index(), 0);
            for (Plan.Edge edge : stream.subscribers()) {
                route.isDirect = edge.route().equals("direct");
                route.hasWorkerSubscriber |= !edge.isJavaEdge();
                if (edge.isJavaEdge() && !route.isDirect) {
                    route.partitioners.add(Groupings.createPartitioner(worker, task, edge));
                }
            }
            routes.put(stream.id(), route);
        }
    }

    static boolean hasTask(Plan.Component component, int task) {
        int firstTask = component.tasks().get(0);
        return task >= firstTask && task < firstTask + component.tasks().size();
    }

    /**
     * Emits a tuple, and returns the Java tasks that receive it. {@code directTask} is null unless the emit is direct.
     * A spout may pass {@code messageId}, and a bolt {@code parents}.
     */
    List<Integer> emitTuple(String streamId, Integer directTask, List<Object> values, Object messageId, Collection<Tuple> parents) {
        Route route = routes.get(streamId);
        if (route == null) {
            throw new IllegalArgumentException("the stream `" + streamId + "` is not declared; the streams are " + routes.keySet());
        }
        if (!route.stream.subscribers().isEmpty() && route.isDirect != (directTask != null)) {
            throw new IllegalArgumentException("the stream `" + streamId + "` needs " + (route.isDirect ? "emitDirect" : "emit")
                    + ", because of its subscribers' grouping");
        }
        List<Integer> targets;
        outbox.lock.lock();
        try {
            targets = directTask == null ? chooseTargets(route, values) : findDirectTarget(route, directTask);
            Outbox.RowBuffer rows = findRowBuffer(route, directTask);
            // These waits release the lock, so they precede every change.
            for (int index = 0; index < targets.size(); index++) {
                outbox.awaitCredit(outbox.getChannel(targets.get(index)), task);
            }
            if (rows != null) {
                outbox.awaitCredit(task.rowWindow, task);
            }
            if (task.isStopped) {
                if (messageId != null) {
                    // This tree never completes, so the spout gets `fail` for the dropped tuple before it closes.
                    TupleTrees.Tree tree = executor.trees.createTree(task, messageId, System.nanoTime());
                    tree.checksum = generateId();
                    executor.trees.trackTree(tree);
                }
                return targets;
            }
            long time = findTime(parents);
            if (rows != null) {
                checkFieldCount(route.stream, values);
                outbox.addRow(rows, values, time);
            } else {
                task.metrics.emittedCounts[route.stream.index()]++;
            }
            sendTuples(route.stream, targets, values, messageId, parents, time);
            task.emitCount++;
            outbox.flushIfFull();
        } finally {
            outbox.lock.unlock();
        }
        if (task.hasHooks()) {
            new EmitInfo(values, streamId, task.id, targets).applyOn(task.context);
        }
        return targets;
    }

    private void sendTuples(Plan.Stream stream, List<Integer> targets, List<Object> values, Object messageId,
            Collection<Tuple> parents, long time) {
        TupleTrees.Tree tree = messageId == null ? null : executor.trees.createTree(task, messageId, System.nanoTime());
        for (int index = 0; index < targets.size(); index++) {
            long id = generateId();
            long[] anchors = HostTuple.UNANCHORED;
            if (tree != null && executor.isAcking) {
                anchors = new long[] {tree.root, id};
                tree.checksum ^= id;
            } else if (parents != null) {
                anchors = anchorTuple(parents, id);
            }
            outbox.addTuple(stream, task.id, targets.get(index), values, anchors, time);
        }
        if (tree != null) {
            executor.trees.trackTree(tree);
        }
    }

    /** Returns a random id that is not 0. */
    static long generateId() {
        return ThreadLocalRandom.current().nextLong() | 1;
    }

    /** Adds a new tuple to the trees of its parents. A parent reports its children's ids with its own ack. */
    private static long[] anchorTuple(Collection<Tuple> parents, long id) {
        if (parents.size() == 1) {
            if (!(parents.iterator().next() instanceof HostTuple parent) || parent.anchors.length == 0) {
                return HostTuple.UNANCHORED;
            }
            parent.updateAckVal(id);
            long[] anchors = parent.anchors.clone();
            for (int index = 1; index < anchors.length; index += 2) {
                anchors[index] = id;
            }
            return anchors;
        }
        // Each parent has its own id for the child, or two parents in one tree would cancel each other.
        Map<Long, Long> ids = new LinkedHashMap<>();
        for (Tuple tuple : parents) {
            if (tuple instanceof HostTuple parent && parent.anchors.length > 0) {
                long edgeId = generateId();
                parent.updateAckVal(edgeId);
                for (int index = 0; index < parent.anchors.length; index += 2) {
                    ids.merge(parent.anchors[index], edgeId, (first, second) -> first ^ second);
                }
            }
        }
        long[] anchors = new long[2 * ids.size()];
        int length = 0;
        for (Map.Entry<Long, Long> entry : ids.entrySet()) {
            anchors[length++] = entry.getKey();
            anchors[length++] = entry.getValue();
        }
        return anchors;
    }

    /** Returns the latest event time of the parents. Without parents, the worker assigns its watermark. */
    private long findTime(Collection<Tuple> parents) {
        long time = Rows.NO_TIME;
        if (parents != null) {
            for (Tuple tuple : parents) {
                time = tuple instanceof HostTuple parent ? Math.max(time, parent.time) : time;
            }
        }
        return time == Rows.NO_TIME ? executor.getInputTime() : time;
    }

    private static List<Integer> chooseTargets(Route route, List<Object> values) {
        if (route.partitioners.size() == 1) {
            return route.partitioners.get(0).chooseTasks(values);
        }
        List<Integer> targets = new ArrayList<>();
        route.partitioners.forEach(partitioner -> targets.addAll(partitioner.chooseTasks(values)));
        return targets;
    }

    /** As in Storm, a tuple for a task that does not subscribe to the stream is dropped. */
    private static List<Integer> findDirectTarget(Route route, int directTask) {
        Plan.Edge edge = findSubscriber(route, directTask);
        return edge != null && edge.isJavaEdge() ? List.of(directTask) : List.of();
    }

    private static Plan.Edge findSubscriber(Route route, int task) {
        for (Plan.Edge edge : route.stream.subscribers()) {
            if (hasTask(edge.bolt(), task)) {
                return edge;
            }
        }
        return null;
    }

    private Outbox.RowBuffer findRowBuffer(Route route, Integer directTask) {
        if (!route.hasWorkerSubscriber || directTask == null) {
            return route.hasWorkerSubscriber ? route.rows : null;
        }
        Plan.Edge edge = findSubscriber(route, directTask);
        return edge == null || edge.isJavaEdge()
                ? null
                : route.directRows.computeIfAbsent(directTask, target -> new Outbox.RowBuffer(task, route.stream.index(), target));
    }

    private static void checkFieldCount(Plan.Stream stream, List<Object> values) {
        if (values.size() != stream.fields().size()) {
            throw new IllegalArgumentException("the component emitted " + values.size() + " values on `" + stream.id()
                    + "`, whose fields are " + stream.fields());
        }
    }
}
