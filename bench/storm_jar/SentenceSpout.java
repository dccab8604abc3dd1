import java.util.List;
import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/**
 * Emits sentences in phases. The file {@code start-N} gives a phase's sentence count and rate for each
 * task, and a task writes {@code done-N-TASK}, with its failure count, when all of them are complete.
 */
final class SentenceSpout extends BaseRichSpout {
    private transient SpoutOutputCollector collector;
    private transient Exchange exchange;
    private transient List<?> sentences;
    private int taskIndex;
    private int phase;
    private boolean isPhaseRunning;
    private boolean isLatencyRecorded;
    private long sentenceCount;
    private long emittedCount;
    private long completedCount;
    private long failedCount;
    private long startNanos;
    private long intervalNanos;

    @Override
    public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector collector) {
        this.collector = collector;
        exchange = new Exchange(config);
        sentences = (List<?>) exchange.read("sentences");
        taskIndex = context.getThisTaskIndex();
    }

    @Override
    public void nextTuple() {
        if (!isPhaseRunning) {
            startPhase();
        } else if (emittedCount < sentenceCount && (intervalNanos == 0 || System.nanoTime() >= getDueNanos())) {
            // On Linux, all processes share this clock. Latency counts from the time at which the sentence
            // was due, so that it includes any backpressure on the spout.
            long time = isLatencyRecorded ? getDueNanos() : 0;
            collector.emit(new Values(sentences.get((int) (emittedCount % sentences.size())), time), emittedCount);
            emittedCount++;
        }
    }

    private long getDueNanos() {
        return startNanos + emittedCount * intervalNanos;
    }

    private void startPhase() {
        if (exchange.read("start-" + phase) instanceof Map<?, ?> settings) {
            sentenceCount = ((Number) settings.get("count")).longValue();
            long rate = ((Number) settings.get("rate")).longValue();
            intervalNanos = rate == 0 ? 0 : 1_000_000_000 / rate;
            isLatencyRecorded = (Boolean) settings.get("is_latency_recorded");
            emittedCount = 0;
            completedCount = 0;
            startNanos = System.nanoTime();
            isPhaseRunning = true;
        }
    }

    @Override
    public void ack(Object id) {
        if (++completedCount == sentenceCount) {
            exchange.write("done-" + phase++ + "-" + taskIndex, failedCount);
            isPhaseRunning = false;
        }
    }

    @Override
    public void fail(Object id) {
        failedCount++;
        ack(id);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("sentence", "time"));
    }
}
