import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The jobs of platform_kafka.py. */
final class KafkaJobs {
  private static final TypeInformation<Tuple2<String, Long>> PRODUCT_AND_CENTS = Types.TUPLE(Types.STRING, Types.LONG);
  /** The zero byte and the schema id that a registry's serializer writes. */
  private static final int PREFIX_LENGTH = 5;

  /** Decodes only two fields, with Avro's fast reader, and reuses its objects. */
  private static final class OrderSchema extends AbstractDeserializationSchema<Tuple2<String, Long>> {
    private transient GenericDatumReader<GenericRecord> reader;
    private transient BinaryDecoder decoder;
    private transient GenericRecord order;

    OrderSchema() {
      super(PRODUCT_AND_CENTS);
    }

    @Override
    public Tuple2<String, Long> deserialize(byte[] message) throws IOException {
      if (reader == null) {
        Bench.recordStart();
        reader =
            new GenericDatumReader<>(
                new Schema.Parser().parse(Bench.request.get("writer_schema").toString()),
                new Schema.Parser().parse(Bench.request.get("reader_schema").toString()),
                new GenericData().setFastReaderEnabled(true));
      }
      decoder = DecoderFactory.get().binaryDecoder(message, PREFIX_LENGTH, message.length - PREFIX_LENGTH, decoder);
      order = reader.read(order, decoder);
      return Tuple2.of(order.get(0).toString(), (Long) order.get(1));
    }
  }

  static void buildAvroTotals(StreamExecutionEnvironment env) {
    Combiner.Accumulator<Tuple2<String, Long>, Jobs.WordCount> addCents =
        (partial, order) -> {
          if (partial == null) {
            partial = new Jobs.WordCount();
            partial.word = order.f0;
          }
          partial.count += order.f1;
          return partial;
        };
    FlatMapFunction<Tuple2<String, Long>, String> report = (total, out) -> Bench.addResult(total.f0, total.f1);
    env.fromSource(JsonSource.buildKafkaSource(new OrderSchema()), WatermarkStrategy.noWatermarks(), "kafka")
        .transform(
            "combine",
            Types.POJO(Jobs.WordCount.class),
            new Combiner<>(Combiner.NO_WINDOW, order -> order.f0, addCents))
        .keyBy(partial -> partial.word, Types.STRING)
        .transform("sum", PRODUCT_AND_CENTS, new Count<>(Integer.MAX_VALUE, partial -> partial.count))
        .flatMap(report, Types.STRING);
  }

  private static Tuple2<String, Long> readOrder(JsonParser json) throws IOException {
    var order = new Tuple2<String, Long>();
    for (String name; (name = json.nextFieldName()) != null; ) {
      json.nextToken();
      switch (name) {
        case "product" -> order.f0 = json.getText();
        case "cents" -> order.f1 = json.getLongValue();
        default -> json.skipChildren();
      }
    }
    return order;
  }

  private static final class OrderSerializer implements KafkaRecordSerializationSchema<Tuple2<String, Long>> {
    private final String topic = Bench.request.get("output_topic").asText();
    private transient ByteArrayOutputStream buffer;
    private transient JsonGenerator json;

    @Override
    public ProducerRecord<byte[], byte[]> serialize(Tuple2<String, Long> order, KafkaSinkContext context, Long time) {
      try {
        if (json == null) {
          buffer = new ByteArrayOutputStream();
          json = Records.JSON.createGenerator(buffer).setRootValueSeparator(null);
        }
        buffer.reset();
        json.writeStartObject();
        json.writeStringField("product", order.f0);
        json.writeNumberField("cents", order.f1);
        json.writeEndObject();
        json.flush();
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      return new ProducerRecord<>(topic, order.f0.getBytes(StandardCharsets.UTF_8), buffer.toByteArray());
    }
  }

  static void buildCopy(StreamExecutionEnvironment env) {
    KafkaSink<Tuple2<String, Long>> sink =
        KafkaSink.<Tuple2<String, Long>>builder()
            .setBootstrapServers(Bench.request.get("brokers").asText())
            .setRecordSerializer(new OrderSerializer())
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(Bench.request.get("output_topic").asText())
            .setProperty("transaction.timeout.ms", "60000")
            .setProperty("batch.size", "262144")
            .setProperty("linger.ms", "20")
            .build();
    JsonSource.read(env, PRODUCT_AND_CENTS, KafkaJobs::readOrder, null).sinkTo(sink);
  }
}
