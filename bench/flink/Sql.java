import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.time.ZoneOffset;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/** Runs the request's SQL query, with the planner settings that the Nexmark project uses. */
final class Sql {
  private static final Map<String, String> SETTINGS =
      Map.of(
          "table.exec.mini-batch.enabled", "true",
          "table.exec.mini-batch.allow-latency", "2s",
          "table.exec.mini-batch.size", "50000",
          "table.optimizer.agg-phase-strategy", "TWO_PHASE",
          "table.optimizer.distinct-agg.split.enabled", "true");

  static void runQuery(StreamExecutionEnvironment env) throws Exception {
    var tables = StreamTableEnvironment.create(env);
    SETTINGS.forEach(tables.getConfig()::set);
    tables.getConfig().setLocalTimeZone(ZoneOffset.UTC);
    for (JsonNode statement : Bench.request.get("tables")) {
      tables.executeSql(statement.asText());
    }
    Table query = tables.sqlQuery(Bench.request.get("query").asText());
    if (Bench.request.get("collects_rows").asBoolean()) {
      Bench.recordStart();
      collectRows(query);
      return;
    }
    TableResult job = query.executeInsert(TableDescriptor.forConnector("blackhole").build());
    // Planning, code generation and the start of the cluster are not measured.
    while (!hasOpenInputFile()) {
      Thread.sleep(2);
    }
    Bench.recordStart();
    job.await();
  }

  private static boolean hasOpenInputFile() throws IOException {
    for (File descriptor : new File("/proc/self/fd").listFiles()) {
      if (descriptor.isFile() && descriptor.getCanonicalPath().startsWith(Bench.request.get("directory").asText())) {
        return true;
      }
    }
    return false;
  }

  /** Applies the query's changelog, and reports each remaining row, as JSON, with its multiplicity. */
  private static void collectRows(Table query) throws IOException {
    var mapper = new ObjectMapper();
    Map<String, Integer> counts = new HashMap<>();
    for (CloseableIterator<Row> rows = query.execute().collect(); rows.hasNext(); ) {
      Row row = rows.next();
      Map<String, Object> fields = new TreeMap<>();
      for (String name : row.getFieldNames(true)) {
        Object value = row.getField(name);
        fields.put(name, value instanceof Number || value == null ? value : value.toString());
      }
      int change = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER ? 1 : -1;
      counts.merge(mapper.writeValueAsString(fields), change, (a, b) -> a + b == 0 ? null : a + b);
    }
    counts.forEach(Bench::addResult);
  }
}
