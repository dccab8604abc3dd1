package dev.gale.submit;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.utils.Utils;

/** Collects the features of a topology that Gale cannot run, and the settings that it ignores. */
final class SupportCheck {
    /** The settings that Gale ignores, each with its replacement. */
    private static final Map<String, String> IGNORED_SETTINGS = Map.of(
            Config.TOPOLOGY_METRICS_CONSUMER_REGISTER, "the workers export metrics to Prometheus",
            Config.TOPOLOGY_EVENT_LOGGER_REGISTER, "`gale tap` shows tuples",
            Config.TOPOLOGY_SCHEDULER_STRATEGY, "`scheduling.strategy` assigns workers to nodes",
            Config.TOPOLOGY_ISOLATED_MACHINES, "`workers.nodeSelector` selects nodes");

    final List<String> errors = new ArrayList<>();
    final List<String> warnings = new ArrayList<>();
    private final Map<String, Object> config;
    private final boolean isLocal;

    SupportCheck(Map<String, Object> config, boolean isLocal) {
        this.config = config;
        this.isLocal = isLocal;
    }

    void checkTopology(String name, StormTopology topology, SubmitOptions options) {
        for (List<String> cycle : Utils.findComponentCycles(topology, name)) {
            errors.add("Gale does not support cycles, and these components form one: " + String.join(", ", cycle));
        }
        if (options != null && options.is_set_creds() && options.get_creds().get_creds_size() > 0) {
            errors.add("Gale does not support credentials in SubmitOptions or `topology.auto-credentials`; "
                    + "mount a Secret with `workers.volumes`");
        }
        if (config.get(Config.TOPOLOGY_BLOBSTORE_MAP) instanceof Map<?, ?> blobs && !blobs.isEmpty()) {
            errors.add("Gale does not support the blob store (`topology.blobstore.map`)");
        }
        IGNORED_SETTINGS.forEach((key, replacement) -> {
            if (config.get(key) != null) {
                warnings.add("`" + key + "` is ignored; " + replacement);
            }
        });
    }

    void checkComponent(String id, SerializedComponent component) {
        if (component.containsClass("org.apache.storm.drpc.") || component.containsClass("org.apache.storm.trident.drpc.")) {
            errors.add("Gale does not support DRPC, which `" + id + "` uses; the `http` spout with `reply` replaces it");
        }
        if (!isLocal && component.containsClass("org.apache.storm.testing.FeederSpout")) {
            errors.add("FeederSpout (`" + id + "`) receives its tuples from main, so it runs only under `gale local`");
        }
        if (component.containsClass("org.apache.storm.trident.topology.MasterBatchCoordinator")
                && config.get(Config.TRANSACTIONAL_ZOOKEEPER_SERVERS) == null
                && config.get(Config.STORM_ZOOKEEPER_SERVERS) == null) {
            errors.add("Trident (`" + id + "`) keeps its transactions in ZooKeeper, which Gale does not run; "
                    + "set `transactional.zookeeper.servers` and `transactional.zookeeper.port`");
        }
    }

    void checkInputs(String id, Map<GlobalStreamId, Grouping> inputs) {
        if (inputs.isEmpty()) {
            errors.add("Gale does not support a bolt without inputs, such as `" + id + "`");
        }
        inputs.forEach((stream, grouping) -> {
            if (Utils.isSystemId(stream.get_componentId()) || Utils.isSystemId(stream.get_streamId())) {
                errors.add("Gale does not support subscriptions to system streams, and `" + id + "` subscribes to `"
                        + stream.get_streamId() + "` of `" + stream.get_componentId() + "`");
            }
            if (grouping.is_set_custom_object()) {
                errors.add("Gale does not support a grouping that is a Thrift JavaObject, which `" + id + "` has");
            }
        });
    }
}
