import java.util.Comparator;
import java.util.TreeSet;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Counts words in keyed state. It emits the top words only at the end of input, which is cheapest. */
final class Count<I> extends AbstractStreamOperator<Tuple2<String, Long>>
    implements OneInputStreamOperator<I, Tuple2<String, Long>>, BoundedOneInput {
  interface Weigher<I> extends java.io.Serializable {
    long getCount(I record);
  }

  static final Comparator<Tuple2<String, Long>> BY_COUNT_DESCENDING =
      Comparator.<Tuple2<String, Long>>comparingLong(word -> -word.f1).thenComparing(word -> word.f0);

  private final ValueStateDescriptor<Long> descriptor = new ValueStateDescriptor<>("count", Types.LONG);
  private final int limit;
  private final Weigher<I> weigher;
  private transient ValueState<Long> count;

  Count(int limit, Weigher<I> weigher) {
    this.weigher = weigher;
    this.limit = limit;
  }

  @Override
  public void open() throws Exception {
    count = getPartitionedState(descriptor);
  }

  @Override
  public void processElement(StreamRecord<I> element) throws Exception {
    Long previous = count.value();
    count.update((previous == null ? 0 : previous) + weigher.getCount(element.getValue()));
  }

  @Override
  public void endInput() throws Exception {
    var topWords = new TreeSet<>(BY_COUNT_DESCENDING);
    this.<String>getKeyedStateBackend()
        .applyToAllKeys(
            VoidNamespace.INSTANCE,
            VoidNamespaceSerializer.INSTANCE,
            descriptor,
            (word, state) -> {
              topWords.add(Tuple2.of(word, state.value()));
              if (topWords.size() > limit) {
                topWords.pollLast();
              }
            });
    topWords.forEach(word -> output.collect(new StreamRecord<>(word)));
  }
}
