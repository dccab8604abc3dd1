package example;

import java.util.Map;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.base.BaseStatefulBolt;

/** A bolt whose state maps strings to values of type {@code V}. */
abstract class KeyValueBolt<V> extends BaseStatefulBolt<KeyValueState<String, V>> {
    transient KeyValueState<String, V> state;
    transient OutputCollector collector;

    @Override
    public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector collector) {
        this.collector = collector;
    }

    @Override
    public void initState(KeyValueState<String, V> state) {
        this.state = state;
    }
}
