package example;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Keeps the ten highest counts, and forwards the updates of those. Ties are ordered by keyword. */
class RankBolt extends KeyValueBolt<Long> {
    private static final int LIMIT = 10;
    private static final Comparator<Map.Entry<String, Long>> ORDER =
            Map.Entry.<String, Long>comparingByValue().reversed().thenComparing(Map.Entry.comparingByKey());

    @Override
    public void execute(Tuple tuple) {
        String keyword = tuple.getStringByField("keyword");
        state.put(keyword, tuple.getLongByField("count"));
        List<Map.Entry<String, Long>> ranking = new ArrayList<>();
        state.forEach(entry -> ranking.add(Map.entry(entry.getKey(), entry.getValue())));
        ranking.sort(ORDER);
        if (ranking.size() > LIMIT) {
            state.delete(ranking.remove(LIMIT).getKey());
        }
        if (state.get(keyword) != null) {
            collector.emit(tuple, buildOutput(tuple, ranking));
        }
        collector.ack(tuple);
    }

    List<Object> buildOutput(Tuple update, List<Map.Entry<String, Long>> ranking) {
        return new Values(update.getValues().toArray());
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("keyword", "count"));
    }

    /** Emits the whole ranking as JSON. */
    static final class Merge extends RankBolt {
        @Override
        List<Object> buildOutput(Tuple update, List<Map.Entry<String, Long>> ranking) {
            ArrayNode rows = JsonNodeFactory.instance.arrayNode();
            ranking.forEach(row -> rows.addObject().put("keyword", row.getKey()).put("count", row.getValue()));
            return new Values(rows.toString());
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("ranking"));
        }
    }
}
