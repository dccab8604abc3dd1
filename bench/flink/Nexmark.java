import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.CoGroupFunction;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.api.java.tuple.Tuple7;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.WindowAssigner;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** Six of Nexmark's queries. Like Gale's manifests, each converts only the fields that it uses. */
final class Nexmark {
  private static final Duration WINDOW = Duration.ofSeconds(10);
  private static final Duration SLIDE = Duration.ofSeconds(2);

  /** The type of a row with an auction id, a score and a timestamp. */
  private static final TypeInformation<Tuple3<Long, Long, Long>> SCORE =
      Types.TUPLE(Types.LONG, Types.LONG, Types.LONG);

  /** Parses each line into a copy of `row`. The order of `fields` gives their indexes. */
  static <T extends Tuple> DataStream<T> readRows(
      StreamExecutionEnvironment env, String directory, TypeInformation<T> type, T row, String... fields) {
    Map<String, Integer> fieldIndexes = new HashMap<>();
    for (int index = 0; index < fields.length; index++) {
      fieldIndexes.put(fields[index].intern(), index);
    }
    Source.Reader<T> reader =
        (file, emit) -> {
          T record = row.copy();
          try (JsonParser json = Records.JSON.createParser(file)) {
            while (json.nextToken() != null) {
              for (String name; (name = json.nextFieldName()) != null; ) {
                boolean isText = json.nextToken() == JsonToken.VALUE_STRING;
                Integer index = fieldIndexes.get(name);
                if (index != null) {
                  record.setField(isText ? json.getText() : (Object) json.getLongValue(), index);
                }
              }
              emit.accept(record);
            }
          }
        };
    return Source.read(env, directory, type, reader);
  }

  private static DataStream<Tuple7<Long, Long, Long, Long, String, String, String>> readBids(
      StreamExecutionEnvironment env) {
    TypeInformation<Tuple7<Long, Long, Long, Long, String, String, String>> type =
        Types.TUPLE(Types.LONG, Types.LONG, Types.LONG, Types.LONG, Types.STRING, Types.STRING, Types.STRING);
    return readRows(
        env, "input", type, new Tuple7<>(), "auction", "price", "bidder", "dateTime", "channel", "url", "extra");
  }

  /** Reads rows of `key`, `score` and time. The score is 1 if a record has no field named `score`. */
  private static DataStream<Tuple3<Long, Long, Long>> readScores(
      StreamExecutionEnvironment env, String directory, String key, String score) {
    return assignTimestamps(readRows(env, directory, SCORE, Tuple3.of(0L, 1L, 0L), key, score, "dateTime"));
  }

  private static <T> DataStream<Tuple3<Long, T, Long>> assignTimestamps(DataStream<Tuple3<Long, T, Long>> rows) {
    return rows.assignTimestampsAndWatermarks(
        WatermarkStrategy.<Tuple3<Long, T, Long>>forMonotonousTimestamps()
            .withTimestampAssigner((row, previous) -> row.f2));
  }

  /** Pre-aggregates the scores of each key and pane before the shuffle. */
  private static DataStream<Tuple3<Long, Long, Long>> combineScores(
      DataStream<Tuple3<Long, Long, Long>> rows, Duration pane, boolean isSum) {
    Combiner.Accumulator<Tuple3<Long, Long, Long>, Tuple3<Long, Long, Long>> addScore =
        (partial, row) -> {
          if (partial == null) {
            return row.copy();
          }
          partial.f1 = isSum ? partial.f1 + row.f1 : Math.max(partial.f1, row.f1);
          return partial;
        };
    return rows.transform("combine", SCORE, new Combiner<>(pane.toMillis(), row -> row.f0, addScore));
  }

  /** Ranks in each subtask first, and then merges those rankings. */
  private static void reportTopAuctions(DataStream<Tuple3<Long, Long, Long>> scores) {
    scores.flatMap(new TopAuction(false)).flatMap(new TopAuction(true)).setParallelism(1);
  }

  /** Returns the score of each auction in each window, with the end of the window. */
  private static DataStream<Tuple3<Long, Long, Long>> aggregateScores(
      DataStream<Tuple3<Long, Long, Long>> rows, WindowAssigner<Object, TimeWindow> windows, boolean isSum) {
    WindowFunction<Long, Tuple3<Long, Long, Long>, Long, TimeWindow> result =
        (key, window, merged, out) -> out.collect(Tuple3.of(key, merged.iterator().next(), window.getEnd()));
    return rows.keyBy(row -> row.f0, Types.LONG)
        .window(windows)
        .aggregate(new ScoreAggregator(isSum), result, Types.LONG, SCORE);
  }

  /** Computes the sum of the scores if `isSum`, and otherwise the maximum. */
  private record ScoreAggregator(boolean isSum) implements AggregateFunction<Tuple3<Long, Long, Long>, Long, Long> {
    @Override
    public Long createAccumulator() {
      return 0L;
    }

    @Override
    public Long add(Tuple3<Long, Long, Long> row, Long score) {
      return merge(row.f1, score);
    }

    @Override
    public Long getResult(Long score) {
      return score;
    }

    @Override
    public Long merge(Long a, Long b) {
      return isSum ? a + b : Math.max(a, b);
    }
  }

  static void buildQuery(StreamExecutionEnvironment env, String name) {
    switch (name) {
      case "q0" -> readBids(env).flatMap(new TotalsSink<>(1));
      case "q1" -> {
        var bids = readBids(env);
        bids.map(
                bid -> {
                  bid.f1 = bid.f1 * 908 / 1000;
                  return bid;
                },
                bids.getType())
            .flatMap(new TotalsSink<>(1));
      }
      case "q2" ->
          readRows(env, "input", SCORE, new Tuple3<>(), "auction", "price")
              .filter(bid -> bid.f0 % 123 == 0)
              .flatMap(new TotalsSink<>(1));
      case "q5" -> {
        var panes = combineScores(readScores(env, "input", "auction", "none"), SLIDE, true);
        reportTopAuctions(aggregateScores(panes, SlidingEventTimeWindows.of(WINDOW, SLIDE), true));
      }
      case "q7" -> {
        var panes = combineScores(readScores(env, "input", "auction", "price"), WINDOW, false);
        reportTopAuctions(aggregateScores(panes, TumblingEventTimeWindows.of(WINDOW), false));
      }
      default -> buildNewSellers(env);
    }
  }

  private static void buildNewSellers(StreamExecutionEnvironment env) {
    TypeInformation<Tuple3<Long, String, Long>> type = Types.TUPLE(Types.LONG, Types.STRING, Types.LONG);
    CoGroupFunction<Tuple3<Long, String, Long>, Tuple3<Long, Long, Long>, Tuple3<Long, String, Long>> joinSellers =
        (persons, auctions, out) -> {
          if (auctions.iterator().hasNext()) {
            persons.forEach(out::collect);
          }
        };
    assignTimestamps(readRows(env, "persons", type, new Tuple3<>(), "id", "name", "dateTime"))
        .coGroup(combineScores(readScores(env, "auctions", "seller", "none"), WINDOW, true))
        .where(person -> person.f0, Types.LONG)
        .equalTo(auction -> auction.f0, Types.LONG)
        .window(TumblingEventTimeWindows.of(WINDOW))
        .apply(joinSellers, type)
        .flatMap(new TotalsSink<>(0));
  }

  /** Counts the rows, and sums the field at `index`. */
  private static final class TotalsSink<T extends Tuple> extends RichFlatMapFunction<T, String> {
    private final int index;
    private long count;
    private long sum;

    TotalsSink(int index) {
      this.index = index;
    }

    @Override
    public void flatMap(T row, Collector<String> out) {
      count++;
      sum += row.<Long>getField(index);
    }

    @Override
    public void close() {
      Bench.addResult("count", count);
      Bench.addResult("sum", sum);
    }
  }

  /** Passes on each row that is the best so far of its window. If `isFinal`, it reports the best rows. */
  private static final class TopAuction
      extends RichFlatMapFunction<Tuple3<Long, Long, Long>, Tuple3<Long, Long, Long>> {
    private final HashMap<Long, Tuple3<Long, Long, Long>> byWindow = new HashMap<>();
    private final boolean isFinal;

    TopAuction(boolean isFinal) {
      this.isFinal = isFinal;
    }

    @Override
    public void flatMap(Tuple3<Long, Long, Long> row, Collector<Tuple3<Long, Long, Long>> out) {
      var best = byWindow.get(row.f2);
      if (best == null || row.f1 > best.f1 || (row.f1.equals(best.f1) && row.f0 < best.f0)) {
        byWindow.put(row.f2, row.copy());
        out.collect(row);
      }
    }

    @Override
    public void close() {
      if (isFinal) {
        byWindow.forEach((end, best) -> Bench.RESULTS.put(end.toString(), best.f0 + " " + best.f1));
      }
    }
  }
}
