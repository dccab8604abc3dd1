import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.hooks.BaseTaskHook;
import org.apache.storm.hooks.BaseWorkerHook;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.task.WorkerUserContext;
import org.apache.storm.utils.Utils;

/** The groupings, hooks and multilang components of test_java.py. */
public final class ExtensionFixtures {
    private ExtensionFixtures() {}

    /** Prints the serialized grouping and worker hook. */
    public static void main(String[] arguments) {
        for (Object object : List.of(new LastTask(), new WorkerHook())) {
            System.out.println(Base64.getEncoder().encodeToString(Utils.javaSerialize(object)));
        }
    }

    static final class LastTask implements CustomStreamGrouping {
        private List<Integer> tasks;

        @Override
        public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> targets) {
            tasks = targets;
        }

        @Override
        public List<Integer> chooseTasks(int sender, List<Object> values) {
            return tasks.subList(tasks.size() - 1, tasks.size());
        }
    }

    static final class WorkerHook extends BaseWorkerHook {
        @Override
        public void start(Map<String, Object> config, WorkerUserContext context) {
            context.setResource("resource", "from the worker hook");
        }

        @Override
        public void shutdown() {
            Fixtures.recordEvent("closed", "worker");
        }
    }

    public static final class TaskHook extends BaseTaskHook {
        @Override
        public void prepare(Map<String, Object> config, TopologyContext context) {
            Fixtures.recordEvent("hooks", context.getResource("resource"));
        }

        @Override
        public void emit(EmitInfo info) {
            Fixtures.recordEvent("hooks", "emit " + info.stream);
        }

        @Override
        public void spoutAck(SpoutAckInfo info) {
            Fixtures.recordEvent("hooks", "spout ack");
        }

        @Override
        public void boltAck(BoltAckInfo info) {
            Fixtures.recordEvent("hooks", "bolt ack");
        }
    }

    public static final class Doubler extends ShellBolt {
        public Doubler() {
            super("python3", "doubler.py");
        }
    }

    public static final class Counter extends ShellSpout {
        public Counter() {
            super("python3", "counter.py");
        }
    }
}
