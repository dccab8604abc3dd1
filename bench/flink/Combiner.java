import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Pre-aggregates by key and pane before a shuffle, as Gale's combiner does. It flushes only when it must:
 * before a checkpoint barrier, when the watermark passes a pane, and at the end of the input.
 */
final class Combiner<I, K, O> extends AbstractStreamOperator<O>
    implements OneInputStreamOperator<I, O>, BoundedOneInput {
  /** The pane length of an aggregate with no window. */
  static final long NO_WINDOW = 0;

  interface KeyExtractor<I, K> extends Serializable {
    K getKey(I record);
  }

  interface Accumulator<I, O> extends Serializable {
    /** Adds `record` to `partial`, which is null for a new key, and returns the partial result. */
    O add(O partial, I record);
  }

  private final long paneMillis;
  private final KeyExtractor<I, K> keyExtractor;
  private final Accumulator<I, O> accumulator;
  /** The partial results by the last millisecond of their pane. */
  private final TreeMap<Long, Map<K, O>> panes = new TreeMap<>();

  private transient Map<K, O> currentPane;
  private long currentPaneEnd;
  private int maxKeyCount = Integer.MAX_VALUE;

  Combiner(long paneMillis, KeyExtractor<I, K> keyExtractor, Accumulator<I, O> accumulator) {
    this.paneMillis = paneMillis;
    this.keyExtractor = keyExtractor;
    this.accumulator = accumulator;
  }

  /** Makes it also flush when a pane has `keyCount` keys. */
  Combiner<I, K, O> limitKeys(int keyCount) {
    maxKeyCount = keyCount;
    return this;
  }

  @Override
  public void processElement(StreamRecord<I> element) {
    long paneEnd =
        paneMillis == NO_WINDOW ? Long.MAX_VALUE : (element.getTimestamp() / paneMillis + 1) * paneMillis - 1;
    if (currentPane == null || paneEnd != currentPaneEnd) {
      currentPane = panes.computeIfAbsent(paneEnd, end -> new HashMap<>());
      currentPaneEnd = paneEnd;
    }
    K key = keyExtractor.getKey(element.getValue());
    O partial = currentPane.get(key);
    O updated = accumulator.add(partial, element.getValue());
    if (partial == null) {
      currentPane.put(key, updated);
      if (currentPane.size() >= maxKeyCount) {
        flushUntil(Long.MAX_VALUE);
      }
    }
  }

  private void flushUntil(long time) {
    var closedPanes = panes.headMap(time, true);
    closedPanes.forEach(
        (end, pane) -> pane.values().forEach(partial -> output.collect(new StreamRecord<>(partial, end))));
    closedPanes.clear();
    currentPane = null;
  }

  @Override
  public void processWatermark(Watermark watermark) throws Exception {
    flushUntil(watermark.getTimestamp());
    super.processWatermark(watermark);
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) {
    flushUntil(Long.MAX_VALUE);
  }

  @Override
  public void endInput() {
    flushUntil(Long.MAX_VALUE);
  }
}
