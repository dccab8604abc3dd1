import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.StormSubmitter;
import org.apache.storm.drpc.DRPCSpout;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInitialStatus;
import org.apache.storm.testing.FeederSpout;
import org.apache.storm.testing.TestWordSpout;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** The main methods of tests/local/test_storm_jars.py. The first argument selects one. */
@SuppressWarnings("try") // LocalCluster declares `close() throws Exception`.
public final class Samples {
    private static final Fields WORD = new Fields("word");

    private Samples() {}

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "features" -> submitFeatures(List.of(args));
            case "unsupported" -> submitUnsupported();
            case "blobs" -> submitWords("blobs", Map.of(Config.TOPOLOGY_BLOBSTORE_MAP, Map.of("key", Map.of())));
            case "lifecycle" -> runLifecycle();
            case "words" -> submitWords("words", Map.of());
            default -> throw new IllegalArgumentException("there is no sample " + args[0]);
        }
    }

    /** Forwards its input, and appends it to the file {@code path} if there is one. */
    public static final class ForwardBolt extends BaseBasicBolt {
        private final String path;

        public ForwardBolt(String path) {
            this.path = path;
        }

        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            try {
                if (path != null) {
                    Files.writeString(Path.of(path), tuple.getValue(0) + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            collector.emit(new Values(tuple.getValue(0)));
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(WORD);
            declarer.declareStream("errors", WORD);
            declarer.declareStream("direct", true, WORD);
        }
    }

    private static void submitWords(String name, Map<String, Object> config) throws Exception {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new TestWordSpout());
        StormSubmitter.submitTopology(name, config, builder.createTopology());
    }

    private static void submitFeatures(List<String> arguments) throws Exception {
        System.out.println("this is not part of a manifest");
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("words", new TestWordSpout()).setMaxSpoutPending(7);
        builder.setBolt("拆分 words", new ForwardBolt(null), 8).setNumTasks(3).shuffleGrouping("words");
        builder.setBolt("a", new ForwardBolt(null), 2).setCPULoad(75).setMemoryLoad(1000, 100).fieldsGrouping("words", WORD);
        builder.setBolt("b", new ForwardBolt(null)).addConfiguration(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 5).noneGrouping("words");
        builder.setBolt("c", new ForwardBolt(null), 2)
                .allGrouping("a")
                .directGrouping("a", "direct")
                .globalGrouping("a", "errors")
                .localOrShuffleGrouping("b")
                .partialKeyGrouping("拆分 words", WORD);
        Config config = new Config();
        config.setNumWorkers(2);
        config.put("arguments", arguments);
        config.put("mode", "from main");
        config.put(Config.TOPOLOGY_WORKER_CHILDOPTS, "-Dkey=value  -Xloggc:gc-%ID%.log");
        SubmitOptions options = new SubmitOptions(TopologyInitialStatus.INACTIVE);
        StormSubmitter.submitTopology("All Features", config, builder.createTopology(), options);
        submitWords("second", Map.of(Config.TOPOLOGY_WORKER_CHILDOPTS, "-Xmx2g"));
    }

    private static void submitUnsupported() throws Exception {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("calls", new DRPCSpout("function"));
        builder.setSpout("feeder", new FeederSpout(WORD));
        builder.setBolt("ping", new ForwardBolt(null)).shuffleGrouping("calls").shuffleGrouping("pong");
        builder.setBolt("pong", new ForwardBolt(null)).shuffleGrouping("ping");
        builder.setBolt("alone", new ForwardBolt(null));
        TridentTopology trident = new TridentTopology();
        trident.newStream("batches", new TestWordSpout()).shuffle().project(WORD);
        // ConfigurableTopology also catches this exception, and then exits with 0.
        for (var topology : List.of(builder.createTopology(), trident.build())) {
            try {
                StormSubmitter.submitTopology("unsupported", Map.of(), topology);
            } catch (RuntimeException error) {
                System.err.println("caught: " + error);
            }
        }
    }

    private static void runLifecycle() throws Exception {
        FeederSpout feeder = new FeederSpout(WORD);
        Path output = Path.of("fed.txt").toAbsolutePath();
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("feeder", feeder);
        builder.setBolt("write words", new ForwardBolt(output.toString())).shuffleGrouping("feeder");
        try (LocalCluster cluster = new LocalCluster()) {
            cluster.submitTopology("My Job", Map.of(), builder.createTopology());
            feeder.feed(new Values("fed"));
            while (!Files.exists(output)) {
                Utils.sleep(50);
            }
            RebalanceOptions options = new RebalanceOptions();
            options.put_to_num_executors("write words", 3);
            cluster.rebalance("My Job", options);
            cluster.deactivate("My Job");
            Nimbus.Iface nimbus = NimbusClient.Builder.withConf(Utils.readStormConfig()).build().getClient();
            nimbus.getClusterInfo().get_topologies().forEach(topology ->
                    System.out.println(topology.get_name() + ": " + topology.get_status() + " " + topology.get_num_executors()));
            nimbus.killTopology("My Job");
            System.out.println("remaining: " + cluster.getTopologySummaries().size());
        }
    }
}
