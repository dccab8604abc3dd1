import java.io.File;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Runs each requested job on a new Flink cluster in this JVM. */
public final class FlinkMain {
  static StreamExecutionEnvironment createEnvironment() {
    Map<String, String> settings =
        Map.of(
            "pipeline.object-reuse", "true",
            "pipeline.generic-types", "false",
            "state.backend.type", "hashmap",
            "execution.checkpointing.interval", Bench.request.get("checkpoint_millis") + "ms",
            "execution.checkpointing.dir", new File("flink-checkpoints").toURI().toString(),
            "restart-strategy.type", "none",
            "rest.bind-address", "127.0.0.1",
            "jobmanager.bind-host", "127.0.0.1",
            "taskmanager.bind-host", "127.0.0.1");
    return StreamExecutionEnvironment.createLocalEnvironment(2, Configuration.fromMap(settings));
  }

  private static void runJob() throws Exception {
    var env = createEnvironment();
    if (Bench.request.has("query")) {
      Sql.runQuery(env);
      return;
    }
    String name = Bench.request.get("name").asText();
    switch (name) {
      case "posts", "events", "hot-words" -> Jobs.buildHotWords(env, Records.getKeywordPath(name));
      case "word-count" -> Jobs.buildWordCount(env);
      case "pv-uv" -> Jobs.buildPvUv(env);
      case "pass-through" -> Jobs.buildPassThrough(env, Bench.request.get("record_count").asLong());
      case "avro-totals" -> KafkaJobs.buildAvroTotals(env);
      case "kafka-copy" -> KafkaJobs.buildCopy(env);
      case "latency" -> Latency.buildJob(env);
      default -> Nexmark.buildQuery(env, name);
    }
    env.execute();
  }

  /** The argument is the port that sends the requests. */
  public static void main(String[] args) throws Exception {
    Bench.serveRequests(Integer.parseInt(args[0]), FlinkMain::runJob);
  }
}
