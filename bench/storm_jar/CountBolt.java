import java.util.HashMap;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.TupleUtils;

/** Counts words and latencies, and writes both to {@code report-TASK} once the file {@code finish} exists. */
final class CountBolt extends BaseBasicBolt {
    private static final int BUCKET_NANOS = 10_000;
    private static final int BUCKET_COUNT = 1_000_000;

    private transient Map<String, long[]> counts;
    private transient int[] latencyHistogram;
    private transient Exchange exchange;
    private int taskIndex;

    @Override
    public void prepare(Map<String, Object> config, TopologyContext context) {
        counts = new HashMap<>();
        latencyHistogram = new int[BUCKET_COUNT];
        exchange = new Exchange(config);
        taskIndex = context.getThisTaskIndex();
    }

    @Override
    public void execute(Tuple tuple, BasicOutputCollector collector) {
        if (TupleUtils.isTick(tuple)) {
            if (exchange.read("finish") != null) {
                writeReport();
            }
            return;
        }
        counts.computeIfAbsent(tuple.getString(0), word -> new long[1])[0]++;
        long time = tuple.getLong(1);
        if (time != 0) {
            latencyHistogram[(int) Math.min((System.nanoTime() - time) / BUCKET_NANOS, BUCKET_COUNT - 1)]++;
        }
    }

    private void writeReport() {
        Map<String, Long> words = new HashMap<>();
        counts.forEach((word, count) -> words.put(word, count[0]));
        Map<String, Integer> latencies = new HashMap<>();
        for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
            if (latencyHistogram[bucket] > 0) {
                latencies.put(Long.toString((bucket + 1L) * BUCKET_NANOS), latencyHistogram[bucket]);
            }
        }
        exchange.write("report-" + taskIndex, Map.of("counts", words, "latency_nanos", latencies));
    }

    @Override
    public Map<String, Object> getComponentConfiguration() {
        return Map.of(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 1);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
}
