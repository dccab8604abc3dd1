import java.io.BufferedReader;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import java.util.StringTokenizer;
import java.util.TreeSet;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The workloads other than Nexmark, on the DataStream API. */
public final class Jobs {
  private static DataStream<Tuple2<String, Long>> countWords(DataStream<String> words, int limit) {
    TypeInformation<Tuple2<String, Long>> resultType = Types.TUPLE(Types.STRING, Types.LONG);
    if (!Bench.request.path("combines").asBoolean(true)) {
      return words.keyBy(word -> word, Types.STRING).transform("count", resultType, new Count<>(limit, word -> 1));
    }
    Combiner.Accumulator<String, WordCount> increment = Jobs::incrementCount;
    return words
        .transform("combine", Types.POJO(WordCount.class), new Combiner<>(Combiner.NO_WINDOW, word -> word, increment))
        .keyBy(partial -> partial.word, Types.STRING)
        .transform("count", resultType, new Count<>(limit, partial -> partial.count));
  }

  static WordCount incrementCount(WordCount partial, String word) {
    if (partial == null) {
      partial = new WordCount();
      partial.word = word;
    }
    partial.count++;
    return partial;
  }

  /** A partial count. Its primitive field avoids boxing in the combiner. */
  public static final class WordCount {
    public String word;
    public long count;
  }

  static void buildHotWords(StreamExecutionEnvironment env, String[] path) {
    DataStream<String> keywords = JsonSource.read(env, Types.STRING, json -> Records.readField(json, path, 0), null);
    countWords(keywords, 10).flatMap(new TopWordsReporter(10)).setParallelism(1);
  }

  static void buildWordCount(StreamExecutionEnvironment env) {
    Source.Reader<String> sentences =
        (file, emit) -> {
          try (BufferedReader lines = Files.newBufferedReader(file.toPath())) {
            lines.lines().forEach(emit);
          }
        };
    FlatMapFunction<String, String> split =
        (line, out) -> {
          for (var words = new StringTokenizer(line); words.hasMoreTokens(); ) {
            out.collect(words.nextToken());
          }
        };
    DataStream<String> words = Source.read(env, "input", Types.STRING, sentences).flatMap(split, Types.STRING);
    countWords(words, Integer.MAX_VALUE).flatMap(new TopWordsReporter(Integer.MAX_VALUE)).setParallelism(1);
  }

  static void buildPvUv(StreamExecutionEnvironment env) {
    JsonSource.Parser<Tuple3<String, String, Long>> parser =
        json -> {
          Records.Visit visit = Records.readVisit(json);
          return Tuple3.of(visit.url(), visit.ip(), visit.millis());
        };
    var watermarks =
        WatermarkStrategy.<Tuple3<String, String, Long>>forMonotonousTimestamps()
            .withTimestampAssigner((visit, previous) -> visit.f2);
    WindowFunction<String, String, String, TimeWindow> report =
        (url, window, results, out) ->
            Bench.RESULTS.put(Records.formatResultName(url, window.getStart()), results.iterator().next());
    TypeInformation<Tuple2<String, Map<String, Integer>>> partialType =
        Types.TUPLE(Types.STRING, Types.MAP(Types.STRING, Types.INT));
    Combiner.Accumulator<Tuple3<String, String, Long>, Tuple2<String, Map<String, Integer>>> addVisit =
        (partial, visit) -> {
          if (partial == null) {
            partial = Tuple2.of(visit.f0, new HashMap<>());
          }
          partial.f1.merge(visit.f1, 1, Integer::sum);
          return partial;
        };
    long windowMillis = Records.VISIT_WINDOW.toMillis();
    JsonSource.read(env, Types.TUPLE(Types.STRING, Types.STRING, Types.LONG), parser, watermarks)
        .transform("combine", partialType, new Combiner<>(windowMillis, visit -> visit.f0, addVisit))
        .keyBy(partial -> partial.f0, Types.STRING)
        .window(TumblingEventTimeWindows.of(Records.VISIT_WINDOW))
        .aggregate(new VisitCounter(), report, Types.MAP(Types.STRING, Types.INT), Types.STRING);
  }

  static void buildPassThrough(StreamExecutionEnvironment env, long recordCount) {
    Source.Reader<byte[]> constant =
        (file, emit) -> {
          byte[] record = new byte[100];
          for (long sent = 0; sent < recordCount / 2; sent++) {
            emit.accept(record);
          }
        };
    TypeInformation<byte[]> type = TypeInformation.of(byte[].class);
    Source.read(env, "input", type, constant)
        .rebalance()
        .map(record -> record, type)
        .rebalance()
        .flatMap(new CountingSink());
  }

  /** Counts the visits of each IP address. */
  private static final class VisitCounter
      implements AggregateFunction<Tuple2<String, Map<String, Integer>>, Map<String, Integer>, String> {
    @Override
    public Map<String, Integer> createAccumulator() {
      return new HashMap<>();
    }

    @Override
    public Map<String, Integer> add(Tuple2<String, Map<String, Integer>> partial, Map<String, Integer> visits) {
      return merge(visits, partial.f1);
    }

    @Override
    public String getResult(Map<String, Integer> visits) {
      return visits.values().stream().mapToLong(count -> count).sum() + " " + visits.size();
    }

    @Override
    public Map<String, Integer> merge(Map<String, Integer> target, Map<String, Integer> source) {
      source.forEach((address, count) -> target.merge(address, count, Integer::sum));
      return target;
    }
  }

  private static final class TopWordsReporter extends RichFlatMapFunction<Tuple2<String, Long>, String> {
    private final int limit;
    private transient TreeSet<Tuple2<String, Long>> topWords;

    TopWordsReporter(int limit) {
      this.limit = limit;
    }

    @Override
    public void flatMap(Tuple2<String, Long> word, Collector<String> out) {
      topWords = topWords == null ? new TreeSet<>(Count.BY_COUNT_DESCENDING) : topWords;
      topWords.add(word.copy());
    }

    @Override
    public void close() {
      topWords.stream().limit(limit).forEach(word -> Bench.RESULTS.put(word.f0, word.f1.toString()));
    }
  }

  private static final class CountingSink extends RichFlatMapFunction<byte[], String> {
    private long count;

    @Override
    public void flatMap(byte[] record, Collector<String> out) {
      count++;
    }

    @Override
    public void close() {
      Bench.addResult("count", count);
    }
  }
}
