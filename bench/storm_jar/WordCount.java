import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** The topology of bench/storm_jar.py. Its arguments are its name and its configuration as JSON. */
public final class WordCount {
    private static final int PARALLELISM = 2;

    private WordCount() {}

    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Utils.parseJson(args[1]);
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("sentences", new SentenceSpout(), PARALLELISM);
        builder.setBolt("split", new SplitBolt(), PARALLELISM).shuffleGrouping("sentences");
        builder.setBolt("count", new CountBolt(), PARALLELISM).fieldsGrouping("split", new Fields("word"));
        StormSubmitter.submitTopology(args[0], config, builder.createTopology());
    }

    private static final class SplitBolt extends BaseBasicBolt {
        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            for (String word : tuple.getString(0).split(" ")) {
                collector.emit(new Values(word, tuple.getValue(1)));
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word", "time"));
        }
    }
}
