package example;

import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.redis.bolt.RedisStoreBolt;
import org.apache.storm.redis.common.config.JedisPoolConfig;
import org.apache.storm.redis.common.mapper.RedisDataTypeDescription;
import org.apache.storm.redis.common.mapper.RedisStoreMapper;
import org.apache.storm.spout.CheckPointState;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.ITuple;

/**
 * Ranks the keywords of the Redis list {@code record} into the key {@code hot-words}, at least once.
 * A record is {@code {"keyword": "rust"}}. The arguments are the host and the port of Redis.
 */
public final class HotWords {
    private HotWords() {}

    public static void main(String[] args) throws Exception {
        String host = args[0];
        int port = Integer.parseInt(args[1]);
        Fields keyword = new Fields("keyword");
        JedisPoolConfig redis = new JedisPoolConfig.Builder().setHost(host).setPort(port).build();

        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("posts", new RedisListSpout(host, port, "record"));
        builder.setBolt("count", new CountBolt(), 2).setNumTasks(4).fieldsGrouping("posts", keyword);
        builder.setBolt("rank", new RankBolt(), 2).fieldsGrouping("count", keyword);
        builder.setBolt("merge", new RankBolt.Merge()).globalGrouping("rank");
        builder.setBolt("publish", new RedisStoreBolt(redis, new RankingMapper())).globalGrouping("merge");

        Config config = new Config();
        config.setNumWorkers(2);
        config.setMaxSpoutPending(5000);
        // Storm sends this class between the workers of a stateful topology, but does not register it.
        config.registerSerialization(CheckPointState.Action.class);
        StormSubmitter.submitTopology("HotWords", config, builder.createTopology());
    }

    private static final class RankingMapper implements RedisStoreMapper {
        @Override
        public RedisDataTypeDescription getDataTypeDescription() {
            return new RedisDataTypeDescription(RedisDataTypeDescription.RedisDataType.STRING);
        }

        @Override
        public String getKeyFromTuple(ITuple tuple) {
            return "hot-words";
        }

        @Override
        public String getValueFromTuple(ITuple tuple) {
            return tuple.getStringByField("ranking");
        }
    }
}
