package example;

import java.util.HashMap;
import java.util.Map;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Emits the totals of each row. It keeps the id of each visit, so that a replayed one counts once. */
final class VisitTotalBolt extends KeyValueBolt<HashMap<String, String>> {
    @Override
    public void execute(Tuple tuple) {
        String row = tuple.getStringByField("row");
        HashMap<String, String> visits = new HashMap<>(state.get(row, new HashMap<>()));
        ((Map<?, ?>) tuple.getValueByField("visits")).forEach((id, ip) -> visits.put((String) id, (String) ip));
        state.put(row, visits);
        collector.emit(tuple, new Values(row, (long) visits.size(), visits.values().stream().distinct().count()));
        collector.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("row", "pv", "uv"));
    }
}
