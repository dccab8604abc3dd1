import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.Serializable;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Reads JSON objects from the request's Kafka topic if it has one, and otherwise from its files. */
final class JsonSource {
  interface Parser<T> extends Serializable {
    /** Reads the object that has just started. */
    T parse(JsonParser json) throws IOException;
  }

  /** `watermarks` is null if the job has no event time. */
  static <T> DataStream<T> read(
      StreamExecutionEnvironment env, TypeInformation<T> type, Parser<T> parser, WatermarkStrategy<T> watermarks) {
    if (Bench.request.has("topic")) {
      WatermarkStrategy<T> strategy = watermarks == null ? WatermarkStrategy.noWatermarks() : watermarks;
      return env.fromSource(buildKafkaSource(new MessageSchema<>(type, parser)), strategy, "kafka");
    }
    Source.Reader<T> reader =
        (file, emit) -> {
          try (JsonParser json = Records.JSON.createParser(file)) {
            while (json.nextToken() != null) {
              emit.accept(parser.parse(json));
            }
          }
        };
    DataStream<T> records = Source.read(env, "input", type, reader);
    return watermarks == null ? records : records.assignTimestampsAndWatermarks(watermarks);
  }

  static <T> KafkaSource<T> buildKafkaSource(AbstractDeserializationSchema<T> schema) {
    return KafkaSource.<T>builder()
        .setBootstrapServers(Bench.request.get("brokers").asText())
        .setTopics(Bench.request.get("topic").asText())
        .setGroupId("flink")
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setBounded(OffsetsInitializer.latest())
        .setProperty("isolation.level", "read_committed")
        .setProperty("max.poll.records", "5000")
        .setProperty("receive.buffer.bytes", "-1")
        .setValueOnlyDeserializer(schema)
        .build();
  }

  private static final class MessageSchema<T> extends AbstractDeserializationSchema<T> {
    private final Parser<T> parser;
    private boolean hasStarted;

    MessageSchema(TypeInformation<T> type, Parser<T> parser) {
      super(type);
      this.parser = parser;
    }

    @Override
    public T deserialize(byte[] message) throws IOException {
      if (!hasStarted) {
        hasStarted = true;
        Bench.recordStart();
      }
      try (JsonParser json = Records.openMessage(message)) {
        return parser.parse(json);
      }
    }
  }
}
