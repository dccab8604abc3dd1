package dev.gale.host;

import com.codahale.metrics.Gauge;
import com.codahale.metrics.Metric;
import com.codahale.metrics.Snapshot;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metrics2.StormMetricRegistry;

/** The metrics of one task, and their reports to the worker. Reports tolerate stale values of the totals. */
final class TaskMetrics {
    private static final double NANOS_PER_SECOND = 1e9;

    long receivedCount;
    final long[] emittedCounts;
    long ackedCount;
    long failedCount;
    long errorCount;
    /** This includes {@link #backpressuredNanos}. */
    long busyNanos;
    long backpressuredNanos;
    private long completedCount;
    private long completionNanos;

    /** The metrics of {@code TopologyContext.registerMetric}, by interval in seconds, task and name. */
    final Map<Integer, Map<Integer, Map<String, IMetric>>> legacyMetrics = new HashMap<>();
    final AtomicBoolean isPrepared = new AtomicBoolean();
    private final Map<Integer, Long> legacyPollTimes = new HashMap<>();
    private final Map<String, Double> legacyValues = new ConcurrentHashMap<>();
    private final Map<String, Long> reportedTotals = new ConcurrentHashMap<>();
    private final int task;

    TaskMetrics(int task, int streamCount) {
        this.task = task;
        emittedCounts = new long[streamCount];
    }

    void recordCompletion(long latencyNanos) {
        completedCount++;
        completionNanos += latencyNanos;
    }

    /** Reads the legacy metrics that are due. They are not thread-safe, so the executor calls this. */
    void pollLegacyMetrics(long now) {
        legacyMetrics.forEach((seconds, metrics) -> {
            if (now - legacyPollTimes.computeIfAbsent(seconds, key -> now) >= TimeUnit.SECONDS.toNanos(seconds)) {
                legacyPollTimes.put(seconds, now);
                metrics.get(task).forEach((name, metric) -> addGauges(legacyValues, name, metric.getValueAndReset()));
            }
        });
    }

    private static void addGauges(Map<String, Double> gauges, String name, Object value) {
        if (value instanceof Number number && Double.isFinite(number.doubleValue())) {
            gauges.put(name, number.doubleValue());
        } else if (value instanceof Map<?, ?> values) {
            values.forEach((key, item) -> addGauges(gauges, name + "." + key, item));
        }
    }

    private long takeIncrement(String key, long total) {
        Long previous = reportedTotals.put(key, total);
        return total - (previous == null ? 0 : previous);
    }

    /** Returns the report of the built-in metrics. This calls no user code. */
    synchronized Map<String, Object> reportActivity() {
        List<Long> emitted = new ArrayList<>();
        for (long total : emittedCounts) {
            emitted.add(takeIncrement("emitted " + emitted.size(), total));
        }
        long backpressured = takeIncrement("backpressured", backpressuredNanos);
        Map<String, Object> activity = Map.of(
                "received", takeIncrement("received", receivedCount),
                "emitted", emitted,
                "busySeconds", (takeIncrement("busy", busyNanos) - backpressured) / NANOS_PER_SECOND,
                "backpressuredSeconds", backpressured / NANOS_PER_SECOND);
        Map<String, Long> counters = Map.of(
                "storm.acked", takeIncrement("acked", ackedCount),
                "storm.failed", takeIncrement("failed", failedCount),
                "storm.errors", takeIncrement("errors", errorCount));
        Map<String, Double> gauges = new HashMap<>();
        double latencyNanos = (double) takeIncrement("latency", completionNanos) / takeIncrement("completed", completedCount);
        addGauges(gauges, "storm.complete_latency_seconds", latencyNanos / NANOS_PER_SECOND);
        return Map.of("task", task, "activity", activity, "counters", counters, "gauges", gauges);
    }

    /** Returns the report of the metrics that user code has registered. */
    Map<String, Object> reportUserMetrics(StormMetricRegistry registry) {
        Map<String, Long> counters = new HashMap<>();
        Map<String, Double> gauges = new HashMap<>(legacyValues);
        registry.getTaskCounters(task).forEach((name, counter) -> counters.put(name, counter.getCount()));
        registry.getTaskMeters(task).forEach((name, meter) -> counters.put(name, meter.getCount()));
        registry.getTaskHistograms(task).forEach((name, histogram) -> {
            counters.put(name, histogram.getCount());
            addGauges(gauges, name, summarizeSnapshot(histogram.getSnapshot(), 1));
        });
        registry.getTaskTimers(task).forEach((name, timer) -> {
            counters.put(name, timer.getCount());
            addGauges(gauges, name, summarizeSnapshot(timer.getSnapshot(), NANOS_PER_SECOND));
        });
        Map<String, ? extends Metric> registeredGauges = registry.getTaskGauges(task);
        for (var gauge : registeredGauges.entrySet()) {
            try {
                addGauges(gauges, gauge.getKey(), ((Gauge<?>) gauge.getValue()).getValue());
            } catch (RuntimeException error) {
                System.err.println("the gauge `" + gauge.getKey() + "` has failed: " + error);
            }
        }
        counters.replaceAll((name, total) -> takeIncrement("user " + name, total));
        return Map.of("task", task, "counters", counters, "gauges", gauges);
    }

    private static Map<String, Double> summarizeSnapshot(Snapshot snapshot, double unit) {
        return Map.of("mean", snapshot.getMean() / unit, "p50", snapshot.getMedian() / unit,
                "p99", snapshot.get99thPercentile() / unit, "max", snapshot.getMax() / unit);
    }
}
