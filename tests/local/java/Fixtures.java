import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.TupleUtils;
import org.apache.storm.utils.Utils;

/** The spout and the plain bolts of test_java.py. They record events as lines of files in the working directory. */
public final class Fixtures {
    private Fixtures() {}

    static void recordEvent(String file, Object event) {
        try {
            Files.writeString(Path.of(file), event + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static int getSetting(Map<String, Object> config, String key, int absent) {
        return ((Number) config.getOrDefault(key, absent)).intValue();
    }

    /** Emits each number below `count` that no earlier run has had acked, with its remainder as the key. */
    public static final class Numbers extends BaseRichSpout {
        private final Deque<Long> queue = new ArrayDeque<>();
        private SpoutOutputCollector collector;
        private int pauseMillis;

        @Override
        public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector output) {
            collector = output;
            pauseMillis = getSetting(config, "pauseMillis", 0);
            Set<String> acked;
            try {
                acked = Files.exists(Path.of("acked")) ? new HashSet<>(Files.readAllLines(Path.of("acked"))) : Set.of();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            int taskCount = context.getComponentTasks(context.getThisComponentId()).size();
            for (long number = context.getThisTaskIndex(); number < getSetting(config, "count", 0); number += taskCount) {
                if (!acked.contains(Long.toString(number))) {
                    queue.add(number);
                }
            }
        }

        @Override
        public void nextTuple() {
            Long number = queue.poll();
            if (number != null) {
                recordEvent("emitted", number);
                collector.emit(new Values(number % 10, number), number);
                Utils.sleep(pauseMillis);
            }
        }

        @Override
        public void ack(Object number) {
            recordEvent("acked", number);
        }

        @Override
        public void fail(Object number) {
            recordEvent("failed", number);
            queue.add((Long) number);
        }

        @Override
        public void close() {
            recordEvent("closed", "spout");
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    /** The manifest declares the outputs. */
    abstract static class Bolt extends BaseRichBolt {
        Map<String, Object> config;
        TopologyContext context;
        OutputCollector collector;

        @Override
        public void prepare(Map<String, Object> taskConfig, TopologyContext taskContext, OutputCollector output) {
            config = taskConfig;
            context = taskContext;
            collector = output;
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    public static final class Forward extends Bolt {
        @Override
        public void execute(Tuple input) {
            collector.emit(input, input.getValues());
            collector.ack(input);
        }

        @Override
        public void cleanup() {
            recordEvent("closed", "bolt");
        }
    }

    /** Emits each tuple `copies` times. */
    public static final class Repeater extends Bolt {
        @Override
        public void execute(Tuple input) {
            for (int index = getSetting(config, "copies", 1); index > 0; index--) {
                collector.emit(input, input.getValues());
            }
            collector.ack(input);
        }
    }

    /** Fails 1 and drops 2 the first `failures` times, and acks 3 late after extending its timeout on each tick. */
    public static final class Unreliable extends Bolt {
        private final int[] attempts = new int[3];
        private Tuple held;
        private long heldSince;

        @Override
        public void execute(Tuple input) {
            if (TupleUtils.isTick(input)) {
                if (held != null && System.currentTimeMillis() - heldSince > 6000) {
                    collector.ack(held);
                    held = null;
                } else if (held != null) {
                    collector.resetTimeout(held);
                }
                return;
            }
            int number = input.getLongByField("number").intValue();
            if (number == 1 && attempts[1]++ < getSetting(config, "failures", 1)) {
                collector.reportError(new IOException("cannot store 1"));
                collector.fail(input);
            } else if (number == 3 && config.containsKey("holds")) {
                held = input;
                heldSince = System.currentTimeMillis();
            } else if (number != 2 || !config.containsKey("holds") || attempts[2]++ > 0) {
                collector.emit(input, input.getValues());
                collector.ack(input);
            }
        }
    }

    /** Emits the field `_deleted`. */
    public static final class DeleteReader extends Bolt {
        @Override
        public void execute(Tuple input) {
            collector.emit(input, new Values(input.getValueByField("key"), input.getBooleanByField("_deleted")));
            collector.ack(input);
        }
    }

    /** Never acks. */
    public static final class NeverAcks extends Bolt {
        @Override
        public void execute(Tuple input) {}
    }

    /** Throws in the first run, and hangs in the second. */
    public static final class Faulty extends Bolt {
        @Override
        public void execute(Tuple input) {
            if (!Files.exists(Path.of("thrown"))) {
                recordEvent("thrown", "");
                throw new IllegalStateException("outer", new ArithmeticException("first run"));
            }
            if (!Files.exists(Path.of("hung"))) {
                recordEvent("hung", "");
                Utils.sleep(600_000);
            }
            collector.ack(input);
        }
    }

    /** A type that only Kryo can transfer. */
    public static final class Point {
        long x;

        @Override
        public String toString() {
            return "Point" + x;
        }
    }

    /** Emits values of several types by grouping, and to the task that the number selects. */
    public static final class Dispatcher extends Bolt {
        @Override
        public void execute(Tuple input) {
            Point point = new Point();
            point.x = input.getLong(1);
            Values values = new Values(input.getValue(0), input.getValue(1), new ArrayList<>(List.of(1, 2L, 3f, point)));
            collector.emit("$typed values", input, values);
            List<Integer> tasks = context.getComponentTasks("direct");
            collector.emitDirect(tasks.get((int) point.x % tasks.size()), "chosen", input, values);
            collector.ack(input);
        }
    }

    /** Records each tuple in the file that has the name of its component. */
    public static final class Recorder extends Bolt {
        @Override
        public void execute(Tuple input) {
            String types = input.size() < 3 ? "" : ((List<?>) input.getValue(2)).stream()
                    .map(value -> value.getClass().getSimpleName() + ":" + value).toList().toString();
            recordEvent(context.getThisComponentId(), String.join("|", "" + context.getThisTaskIndex(),
                    input.getSourceComponent(), input.getSourceStreamId(), "" + input.getValue(0), "" + input.getValue(1), types));
            collector.ack(input);
        }
    }
}
