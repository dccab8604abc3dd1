package example;

import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseWindowedBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.windowing.TupleWindow;

/** Emits the visits of each row in a window, as a map from record id to visitor. */
final class VisitWindowBolt extends BaseWindowedBolt {
    private transient OutputCollector collector;

    @Override
    public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector collector) {
        this.collector = collector;
    }

    @Override
    public void execute(TupleWindow window) {
        Map<String, Map<String, String>> visitsByRow = new HashMap<>();
        for (Tuple tuple : window.get()) {
            visitsByRow
                    .computeIfAbsent(tuple.getStringByField("row"), row -> new TreeMap<>())
                    .put(tuple.getStringByField("id"), tuple.getStringByField("ip"));
        }
        visitsByRow.forEach((row, visits) -> collector.emit(new Values(row, visits)));
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("row", "visits"));
    }
}
