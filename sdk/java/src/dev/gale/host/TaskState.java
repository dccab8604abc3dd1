package dev.gale.host;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.storm.Config;
import org.apache.storm.state.InMemoryKeyValueStateProvider;
import org.apache.storm.state.State;
import org.apache.storm.state.StateFactory;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.topology.IStatefulBolt;
import org.apache.storm.topology.StatefulWindowedBoltExecutor;

/**
 * The states of one task of a stateful bolt, by namespace.
 *
 * <p>A stored key is the namespace in UTF-8, a zero byte, and the serialized key of the bolt.
 */
final class TaskState {
    private static final int MAX_FRAME_SIZE = 1 << 20;

    private final Task task;
    /** The entries of the checkpoint whose namespace has not been opened. */
    private final Map<String, Map<ByteBuffer, byte[]>> restored = new HashMap<>();
    private final Map<String, State> states = new HashMap<>();
    private final List<CheckpointedState<?, ?>> checkpointed = new ArrayList<>();
    private IStatefulBolt<State> bolt;
    private State boltState;
    /** The user's state provider, unless Gale's checkpoints hold the state. */
    private Object externalProvider;
    private long transactionId;

    TaskState(Task task) {
        this.task = task;
    }

    /** Applies an entry of the checkpoint, or a removal if {@code value} is null. This precedes the task's start. */
    void restoreEntry(byte[] storedKey, byte[] value) {
        int separator = 0;
        while (storedKey[separator] != 0) {
            separator++;
        }
        String namespace = new String(storedKey, 0, separator, StandardCharsets.UTF_8);
        ByteBuffer key = ByteBuffer.wrap(Arrays.copyOfRange(storedKey, separator + 1, storedKey.length));
        restored.computeIfAbsent(namespace, name -> new HashMap<>()).compute(key, (same, previous) -> value);
    }

    @SuppressWarnings("unchecked")
    void prepareBolt(IStatefulBolt<?> statefulBolt, OutputCollector collector) {
        bolt = (IStatefulBolt<State>) statefulBolt;
        Object provider = task.config.put(Config.TOPOLOGY_STATE_PROVIDER, TaskStateProvider.class.getName());
        externalProvider = InMemoryKeyValueStateProvider.class.getName().equals(provider) ? null : provider;
        task.context.setTaskData(TaskStateProvider.TASK_DATA_KEY, this);
        boltState = openState(getStormPrefix());
        bolt.prepare(task.config, task.context, collector);
        bolt.initState(boltState);
    }

    private String getStormPrefix() {
        return task.component.id() + "-" + task.id;
    }

    /** Returns the state that Storm names {@code stormNamespace}. */
    synchronized State openState(String stormNamespace) {
        // A task's id changes with the task counts of other components, so its index replaces that.
        String prefix = getStormPrefix();
        boolean hasTaskId = (stormNamespace + "-").startsWith(prefix + "-");
        String suffix = hasTaskId ? stormNamespace.substring(prefix.length()) : ":" + stormNamespace;
        if (bolt instanceof StatefulWindowedBoltExecutor && suffix.equals("-window")) {
            // Its keys are the ids of the senders, and must not be applied to other tasks that later have those ids.
            Map<String, List<Integer>> senders = new TreeMap<>();
            task.context.getThisSources().keySet().forEach(
                    stream -> senders.put(stream.get_componentId(), task.context.getComponentTasks(stream.get_componentId())));
            suffix += senders;
        }
        String externalNamespace = hasTaskId ? task.component.id() + "-index" + task.index + suffix : stormNamespace;
        return states.computeIfAbsent(
                suffix, name -> externalProvider == null ? openCheckpointedState(name) : openExternalState(externalNamespace));
    }

    private State openCheckpointedState(String namespace) {
        Map<ByteBuffer, byte[]> entries = restored.remove(namespace);
        CheckpointedState<?, ?> state =
                new CheckpointedState<>(namespace, new StateCodec(), entries == null ? Map.of() : entries);
        // A window's progress is saved before the bolt's own state, which its timer thread updates first.
        checkpointed.add(0, state);
        return state;
    }

    private State openExternalState(String namespace) {
        if (!restored.values().stream().allMatch(Map::isEmpty)) {
            throw new IllegalStateException("the checkpoint has the bolt's state, which " + externalProvider
                    + " would not see; unset `" + Config.TOPOLOGY_STATE_PROVIDER + "`, or raise `stateVersion` to discard it");
        }
        Map<String, Object> config = new HashMap<>(task.config);
        config.put(Config.TOPOLOGY_STATE_PROVIDER, externalProvider);
        State state = StateFactory.getState(namespace, config, task.context);
        // An earlier run may have ended between the two phases of a commit.
        state.rollback();
        return state;
    }

    /** Runs both phases of Storm's commit, and sends the changed entries to the worker. */
    void sendChanges() {
        if (bolt == null) {
            return;
        }
        // An external provider requires increasing ids across runs.
        transactionId = Math.max(transactionId + 1, System.currentTimeMillis());
        bolt.prePrepare(transactionId);
        boltState.prepareCommit(transactionId);
        bolt.preCommit(transactionId);
        boltState.commit(transactionId);
        Buffer rows = new Buffer();
        for (CheckpointedState<?, ?> state : listCheckpointedStates()) {
            state.drainChanges((key, value) -> {
                Rows.writeRow(rows, key, value);
                if (rows.position() >= MAX_FRAME_SIZE) {
                    task.executor.outbox.sendAfterOutput(Protocol.STATE, task, rows);
                }
            });
        }
        if (!rows.isEmpty()) {
            task.executor.outbox.sendAfterOutput(Protocol.STATE, task, rows);
        }
    }

    private synchronized List<CheckpointedState<?, ?>> listCheckpointedStates() {
        return List.copyOf(checkpointed);
    }
}
