import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.formats.parquet.row.ParquetRowDataBuilder;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.DoubleType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import org.apache.hadoop.conf.Configuration;

/** Converts JSON events to Parquet with Flink's FileSink, and the writer that its SQL uses. */
public final class ParquetMain {
  private static RowData readEvent(JsonParser json) throws IOException {
    var row = new GenericRowData(6);
    while (json.nextToken() == JsonToken.FIELD_NAME) {
      String name = json.currentName();
      json.nextToken();
      switch (name) {
        case "id" -> row.setField(0, json.getLongValue());
        case "user" -> row.setField(1, json.getLongValue());
        case "word" -> row.setField(2, StringData.fromString(json.getText()));
        case "price" -> row.setField(3, json.getDoubleValue());
        case "time" -> row.setField(4, json.getLongValue());
        case "text" -> row.setField(5, StringData.fromString(json.getText()));
        default -> json.skipChildren();
      }
    }
    return row;
  }

  private static void runJob() throws Exception {
    LogicalType integer = new BigIntType();
    LogicalType text = VarCharType.STRING_TYPE;
    RowType type =
        RowType.of(
            new LogicalType[] {integer, integer, text, new DoubleType(), integer, text},
            new String[] {"id", "user", "word", "price", "time", "text"});
    var settings = new Configuration(false);
    settings.set("parquet.compression", "SNAPPY");
    FileSink<RowData> sink =
        FileSink.forBulkFormat(
                new Path(Bench.request.get("output").asText()),
                ParquetRowDataBuilder.createWriterFactory(type, settings, true))
            .withBucketAssigner(new BasePathBucketAssigner<>())
            .build();
    var env = FlinkMain.createEnvironment();
    JsonSource.read(env, InternalTypeInfo.of(type), ParquetMain::readEvent, null).sinkTo(sink);
    env.execute();
  }

  /** The argument is the port that sends the requests. */
  public static void main(String[] args) throws Exception {
    Bench.serveRequests(Integer.parseInt(args[0]), ParquetMain::runJob);
  }
}
