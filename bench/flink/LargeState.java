import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.KeyedCoProcessFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The jobs of large_state.py, on the synchronous state API. Each reports the results of a sample of the keys. */
public final class LargeState {
  private static final int ID_LENGTH = 10;
  /** Bounds the combiner's heap, which would otherwise hold every key of a checkpoint interval. */
  private static final int MAX_COMBINED_KEYS = 4096;

  /** Reads the fields `k`, `id`, `t` and `update`, in this order in the tuple. */
  private static DataStream<Tuple4<String, Long, Long, Long>> readRecords(StreamExecutionEnvironment env) {
    return Nexmark.readRows(
        env,
        "input",
        Types.TUPLE(Types.STRING, Types.LONG, Types.LONG, Types.LONG),
        new Tuple4<String, Long, Long, Long>(),
        "k",
        "id",
        "t",
        "update");
  }

  private static void reportCount(String key, long count) {
    if (key.endsWith("000")) {
      Bench.RESULTS.put(key.substring(key.length() - ID_LENGTH), Long.toString(count));
    }
  }

  private static void buildCount(StreamExecutionEnvironment env) {
    Combiner.Accumulator<Tuple4<String, Long, Long, Long>, Jobs.WordCount> increment =
        (partial, record) -> Jobs.incrementCount(partial, record.f0);
    var combiner =
        new Combiner<Tuple4<String, Long, Long, Long>, String, Jobs.WordCount>(
            Combiner.NO_WINDOW, record -> record.f0, increment);
    readRecords(env)
        .transform("combine", Types.POJO(Jobs.WordCount.class), combiner.limitKeys(MAX_COMBINED_KEYS))
        .keyBy(partial -> partial.word, Types.STRING)
        .process(new RunningCount());
  }

  private static void buildSessions(StreamExecutionEnvironment env) {
    var watermarks =
        WatermarkStrategy.<Tuple2<String, Long>>forBoundedOutOfOrderness(Duration.ofSeconds(1))
            .withTimestampAssigner((record, previous) -> record.f1);
    WindowFunction<Long, String, String, TimeWindow> report =
        (key, window, counts, out) -> reportCount(key, counts.iterator().next());
    readRecords(env)
        .map(record -> Tuple2.of(record.f0, record.f2), Types.<Tuple2<String, Long>>TUPLE(Types.STRING, Types.LONG))
        .assignTimestampsAndWatermarks(watermarks)
        .keyBy(record -> record.f0, Types.STRING)
        .window(EventTimeSessionWindows.withGap(Duration.ofDays(1)))
        .aggregate(new SessionCounter(), report, Types.LONG, Types.STRING);
  }

  private static void buildJoin(StreamExecutionEnvironment env) {
    var records = readRecords(env);
    DataStream<Tuple2<Long, String>> items =
        records
            .filter(record -> record.f3 == 0)
            .map(record -> Tuple2.of(record.f1, record.f0), Types.TUPLE(Types.LONG, Types.STRING));
    DataStream<Tuple2<Long, Long>> events =
        records
            .filter(record -> record.f3 == 1)
            .map(record -> Tuple2.of(record.f1, record.f2), Types.TUPLE(Types.LONG, Types.LONG));
    items.connect(events).keyBy(item -> item.f0, event -> event.f0, Types.LONG).process(new UnboundedJoin());
  }

  private static final class RunningCount extends KeyedProcessFunction<String, Jobs.WordCount, String> {
    private transient ValueState<Long> count;

    @Override
    public void open(OpenContext context) {
      count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
    }

    @Override
    public void processElement(Jobs.WordCount partial, Context context, Collector<String> out) throws Exception {
      Long previous = count.value();
      long total = (previous == null ? 0 : previous) + partial.count;
      count.update(total);
      reportCount(partial.word, total);
    }
  }

  private static final class SessionCounter implements AggregateFunction<Tuple2<String, Long>, Long, Long> {
    @Override
    public Long createAccumulator() {
      return 0L;
    }

    @Override
    public Long add(Tuple2<String, Long> record, Long count) {
      return count + 1;
    }

    @Override
    public Long getResult(Long count) {
      return count;
    }

    @Override
    public Long merge(Long first, Long second) {
      return first + second;
    }
  }

  /** Keeps all rows of both inputs. An append to a list is a merge operand, so it needs no read. */
  private static final class UnboundedJoin
      extends KeyedCoProcessFunction<Long, Tuple2<Long, String>, Tuple2<Long, Long>, String> {
    private transient ListState<String> texts;
    private transient ListState<Long> times;

    @Override
    public void open(OpenContext context) {
      texts = getRuntimeContext().getListState(new ListStateDescriptor<>("texts", Types.STRING));
      times = getRuntimeContext().getListState(new ListStateDescriptor<>("times", Types.LONG));
    }

    @Override
    public void processElement1(Tuple2<Long, String> item, Context context, Collector<String> out) throws Exception {
      texts.add(item.f1);
      times.get().forEach(time -> reportPair(item.f0, item.f1));
    }

    @Override
    public void processElement2(Tuple2<Long, Long> event, Context context, Collector<String> out) throws Exception {
      times.add(event.f1);
      texts.get().forEach(text -> reportPair(event.f0, text));
    }

    private static void reportPair(long id, String text) {
      if (id % 1000 == 0) {
        Bench.addResult(text.substring(text.length() - ID_LENGTH), 1);
      }
    }
  }

  private static void runJob() throws Exception {
    Map<String, String> settings = new HashMap<>();
    JsonNode requested = Bench.request.get("settings");
    requested.fieldNames().forEachRemaining(name -> settings.put(name, requested.get(name).asText()));
    var env = FlinkMain.createEnvironment();
    env.configure(Configuration.fromMap(settings));
    switch (Bench.request.get("name").asText()) {
      case "count" -> buildCount(env);
      case "sessions" -> buildSessions(env);
      default -> buildJoin(env);
    }
    env.execute();
  }

  /** The argument is the port that sends the requests. */
  public static void main(String[] args) throws Exception {
    Bench.serveRequests(Integer.parseInt(args[0]), LargeState::runJob);
  }
}
