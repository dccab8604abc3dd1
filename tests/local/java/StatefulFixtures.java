import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.state.DefaultStateSerializer;
import org.apache.storm.state.InMemoryKeyValueState;
import org.apache.storm.state.KeyValueState;
import org.apache.storm.state.Serializer;
import org.apache.storm.state.State;
import org.apache.storm.state.StateProvider;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.base.BaseStatefulBolt;
import org.apache.storm.topology.base.BaseStatefulWindowedBolt;
import org.apache.storm.topology.base.BaseWindowedBolt;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.windowing.TupleWindow;

/** The stateful and windowed bolts of test_java.py. */
public final class StatefulFixtures {
    private StatefulFixtures() {}

    /** Keeps the distinct numbers of each key, and the number of its tuples. Only the latest number has a marker. */
    public static final class Collector extends BaseStatefulBolt<KeyValueState<String, Object>> {
        private KeyValueState<String, Object> state;
        private OutputCollector collector;

        @Override
        public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector output) {
            collector = output;
        }

        @Override
        public void initState(KeyValueState<String, Object> restored) {
            state = restored;
            for (Map.Entry<String, Object> entry : state) {
                Object value = entry.getValue() instanceof Set<?> numbers ? numbers.size() : entry.getValue();
                Fixtures.recordEvent("restored", entry.getKey() + "=" + value);
            }
        }

        @Override
        @SuppressWarnings("unchecked")
        public void execute(Tuple input) {
            long key = input.getLongByField("key");
            long number = input.getLongByField("number");
            if (state.get("set " + key) == null) {
                state.put("set " + key, new HashSet<Long>());
            }
            // The set changes without a `put`.
            ((Set<Long>) state.get("set " + key)).add(number);
            state.put("count " + key, (Long) state.get("count " + key, 0L) + 1);
            state.delete("marker " + state.get("latest " + key));
            state.put("marker " + number, true);
            state.put("latest " + key, number);
            collector.emit(input, new Values(key, number));
            collector.ack(input);
        }
    }

    /** Acks each tuple at once, and keeps its number in the state until `prePrepare` emits it. */
    public static final class Batcher extends BaseStatefulBolt<KeyValueState<Long, Boolean>> {
        private KeyValueState<Long, Boolean> state;
        private OutputCollector collector;

        @Override
        public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector output) {
            collector = output;
        }

        @Override
        public void initState(KeyValueState<Long, Boolean> restored) {
            state = restored;
        }

        @Override
        public void execute(Tuple input) {
            state.put(input.getLongByField("number"), true);
            collector.ack(input);
            Fixtures.recordEvent("batched", input.getLongByField("number"));
        }

        @Override
        public void prePrepare(long transactionId) {
            for (Map.Entry<Long, Boolean> entry : state) {
                collector.emit(new Values(entry.getKey() % 10, entry.getKey()));
                state.delete(entry.getKey());
            }
        }
    }

    private static long sumNumbers(List<Tuple> tuples) {
        return tuples.stream().mapToLong(tuple -> tuple.getLongByField("number")).sum();
    }

    public static final class WindowSum extends BaseWindowedBolt {
        private OutputCollector collector;

        public WindowSum() {
            withTumblingWindow(Duration.of(200));
        }

        @Override
        public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector output) {
            collector = output;
        }

        @Override
        public void execute(TupleWindow window) {
            Fixtures.recordEvent("sums", sumNumbers(window.get()));
            collector.emit(new Values(sumNumbers(window.get())));
        }
    }

    /** Emits the total of all windows of ten tuples. */
    public static class RunningSum extends BaseStatefulWindowedBolt<KeyValueState<String, Long>> {
        private KeyValueState<String, Long> state;
        private OutputCollector collector;

        @SuppressWarnings("this-escape")
        public RunningSum() {
            withTumblingWindow(Count.of(10));
            withMessageIdField("number");
        }

        @Override
        public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector output) {
            collector = output;
        }

        @Override
        public void initState(KeyValueState<String, Long> restored) {
            state = restored;
        }

        @Override
        public void execute(TupleWindow window) {
            state.put("total", state.get("total", 0L) + sumNumbers(window.get()));
            collector.emit(new Values(state.get("total")));
        }
    }

    /** Its unfinished window is in the state, and the tuples in it are acked. */
    public static final class PersistentSum extends RunningSum {
        public PersistentSum() {
            withPersistence();
        }
    }

    /** A provider that, like Storm's own for Redis, serializes each value with Storm's serializer. It uses files. */
    public static final class FileProvider implements StateProvider {
        @Override
        public State newState(String namespace, Map<String, Object> config, TopologyContext context) {
            return new FileState(Path.of("state-" + namespace), new DefaultStateSerializer<>(config, context));
        }
    }

    private static final class FileState extends InMemoryKeyValueState<Object, Object> {
        private final Path file;
        private final Serializer<Map<Object, Object>> serializer;

        FileState(Path file, Serializer<Map<Object, Object>> serializer) {
            this.file = file;
            this.serializer = serializer;
        }

        @Override
        public void rollback() {
            try {
                if (Files.exists(file)) {
                    serializer.deserialize(Files.readAllBytes(file)).forEach(this::put);
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void commit(long transactionId) {
            super.commit(transactionId);
            Map<Object, Object> entries = new HashMap<>();
            forEach(entry -> entries.put(entry.getKey(), entry.getValue()));
            try {
                Files.write(file, serializer.serialize(entries));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
