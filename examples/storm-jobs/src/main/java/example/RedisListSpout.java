package example;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayDeque;
import java.util.Map;
import java.util.Queue;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import redis.clients.jedis.Jedis;

/** Emits the keyword of each record of a list. A record stays in {@code LIST:pending} until its ack. */
final class RedisListSpout extends BaseRichSpout {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final String host;
    private final int port;
    private final String list;
    private final String pendingList;
    private transient Jedis redis;
    private transient SpoutOutputCollector collector;
    private transient Queue<String> retries;

    RedisListSpout(String host, int port, String list) {
        this.host = host;
        this.port = port;
        this.list = list;
        this.pendingList = list + ":pending";
    }

    @Override
    public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector collector) {
        this.collector = collector;
        redis = new Jedis(host, port, 30_000);
        retries = new ArrayDeque<>(redis.lrange(pendingList, 0, -1));
    }

    @Override
    public void nextTuple() {
        String record = retries.isEmpty() ? redis.rpoplpush(list, pendingList) : retries.remove();
        if (record == null) {
            return;
        }
        try {
            collector.emit(new Values(JSON.readTree(record).required("keyword").asText()), record);
        } catch (JsonProcessingException | IllegalArgumentException error) {
            collector.reportError(error);
            ack(record);
        }
    }

    @Override
    public void ack(Object record) {
        redis.lrem(pendingList, -1, (String) record);
    }

    @Override
    public void fail(Object record) {
        retries.add((String) record);
    }

    @Override
    public void close() {
        redis.close();
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declare(new Fields("keyword"));
    }
}
