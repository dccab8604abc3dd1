package example;

import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Emits the running count of each keyword. */
final class CountBolt extends KeyValueBolt<Long> {
    @Override
    public void execute(Tuple tuple) {
        String keyword = tuple.getStringByField("keyword");
        long count = state.get(keyword, 0L) + 1;
        state.put(keyword, count);
        collector.emit(tuple, new Values(keyword, count));
        collector.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("keyword", "count"));
    }
}
