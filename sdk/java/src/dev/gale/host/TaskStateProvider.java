package dev.gale.host;

import java.util.Map;
import org.apache.storm.state.State;
import org.apache.storm.state.StateProvider;
import org.apache.storm.task.TopologyContext;

/** The value of {@code topology.state.provider} in stateful bolts, through which Storm's window executors get state. */
public final class TaskStateProvider implements StateProvider {
    static final String TASK_DATA_KEY = "dev.gale.state";

    @Override
    public State newState(String namespace, Map<String, Object> config, TopologyContext context) {
        return ((TaskState) context.getTaskData(TASK_DATA_KEY)).openState(namespace);
    }
}
