package example;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Emits the HBase row of each Kafka record, its position as a unique id, and its visitor. */
final class ParseBolt extends BaseBasicBolt {
    private static final ObjectMapper JSON = new ObjectMapper();
    /** The length of a timestamp up to the tens of its minute. */
    private static final int PERIOD_LENGTH = "yyyyMMddHHm".length();

    @Override
    public void execute(Tuple tuple, BasicOutputCollector collector) {
        try {
            JsonNode record = JSON.readTree(tuple.getStringByField("value"));
            String period = record.required("timestamp").asText().substring(0, PERIOD_LENGTH) + "0";
            String id = tuple.getIntegerByField("partition") + ":" + tuple.getLongByField("offset");
            String row = record.required("url").asText() + "_" + period;
            collector.emit(new Values(row, id, record.required("ip").asText()));
        } catch (JsonProcessingException | IllegalArgumentException | IndexOutOfBoundsException error) {
            collector.reportError(error);
        }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("row", "id", "ip"));
    }
}
