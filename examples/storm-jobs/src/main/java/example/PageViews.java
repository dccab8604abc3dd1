package example;

import java.util.TreeMap;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.kafka.spout.FirstPollOffsetStrategy;
import org.apache.storm.kafka.spout.KafkaSpout;
import org.apache.storm.kafka.spout.KafkaSpoutConfig;
import org.apache.storm.spout.CheckPointState;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseWindowedBolt.Duration;
import org.apache.storm.tuple.Fields;

/**
 * Counts the page views and unique visitors of each URL and ten minutes, from Kafka into HBase. A record is
 * {@code {"ip": "10.10.10.1", "timestamp": "20170822132730", "url": "/a"}}.
 *
 * <p>The arguments are the brokers, the topic, the host and port of the Thrift2 gateway, and a table with
 * the column family {@code stats}.
 */
public final class PageViews {
    private PageViews() {}

    public static void main(String[] args) throws Exception {
        KafkaSpoutConfig<String, String> kafka = KafkaSpoutConfig.builder(args[0], args[1])
                .setProp("group.id", "page-views-" + args[4])
                .setFirstPollOffsetStrategy(FirstPollOffsetStrategy.UNCOMMITTED_EARLIEST)
                .setOffsetCommitPeriodMs(1000)
                .build();
        Fields row = new Fields("row");

        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("logs", new KafkaSpout<>(kafka), 2);
        builder.setBolt("parse", new ParseBolt(), 2).localOrShuffleGrouping("logs");
        builder.setBolt("window", new VisitWindowBolt().withTumblingWindow(Duration.seconds(1)), 2)
                .fieldsGrouping("parse", row);
        builder.setBolt("compute", new VisitTotalBolt(), 2).setNumTasks(4).fieldsGrouping("window", row);
        builder.setBolt("store", new HbaseBolt(args[2], Integer.parseInt(args[3]), args[4]))
                .fieldsGrouping("compute", row);

        Config config = new Config();
        config.setNumWorkers(2);
        // Storm passes only the registered classes between workers.
        config.registerSerialization(TreeMap.class);
        config.registerSerialization(CheckPointState.Action.class);
        StormSubmitter.submitTopology("page_views", config, builder.createTopology());
    }
}
