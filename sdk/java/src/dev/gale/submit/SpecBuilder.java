package dev.gale.submit;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.zip.CRC32;
import org.apache.storm.Config;
import org.apache.storm.Thrift;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.Bolt;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInitialStatus;
import org.apache.storm.spout.CheckpointSpout;
import org.apache.storm.utils.InprocMessaging;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/**
 * Converts a Storm topology to the spec of a Topology, without its jars. The result does not depend on
 * the order of any hash table, so submitting the same topology again changes nothing.
 */
final class SpecBuilder {
    private static final Pattern VALID_NAME = Pattern.compile("(?!(true|false)$)[A-Za-z0-9][A-Za-z0-9_-]{0,62}");
    /** The settings in storm.yaml that a topology inherits. The others are for Storm's daemons. */
    private static final Pattern INHERITED_KEY =
            Pattern.compile("(topology|transactional)\\..*|storm\\.zookeeper\\.(servers|port)|worker\\.heap\\.memory\\.mb");
    private static final int MAX_NAME_PREFIX_LENGTH = 54;

    private final String name;
    private final StormTopology topology;
    private final SubmitOptions options;
    private final Map<String, Object> config = new TreeMap<>();
    private final SupportCheck support;
    private final boolean isLocal;
    private final WorkerSettings workers;

    SpecBuilder(String name, String configJson, StormTopology topology, SubmitOptions options, boolean isLocal) {
        this.name = name;
        this.topology = topology;
        this.options = options;
        this.isLocal = isLocal;
        support = new SupportCheck(config, isLocal);
        config.putAll(Utils.findAndReadConfigFile("storm.yaml", false));
        config.keySet().removeIf(key -> !INHERITED_KEY.matcher(key).matches());
        config.putAll(Utils.parseJson(configJson));
        // StormSubmitter generates a new secret for each submission.
        config.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD);
        config.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_SCHEME);
        config.put(Config.TOPOLOGY_NAME, name);
        workers = new WorkerSettings(config);
    }

    /** Returns the parameters of the request {@code submit}. */
    Map<String, Object> buildSubmission() {
        try {
            StormCommon.validateBasic(topology);
        } catch (InvalidTopologyException error) {
            support.errors.add(error.get_msg());
        }
        support.checkTopology(name, topology, options);
        mergeComponentLists(Config.TOPOLOGY_KRYO_REGISTER);
        mergeComponentLists(Config.TOPOLOGY_KRYO_DECORATORS);

        Map<String, Object> spouts = new TreeMap<>();
        new TreeMap<>(topology.get_spouts()).forEach((id, spout) -> {
            // Gale's checkpoints replace those of this spout.
            if (!id.equals(CheckpointSpout.CHECKPOINT_COMPONENT_ID)) {
                spouts.put(convertId(id), buildComponent(id, spout, spout.get_spout_object()));
            }
        });
        Map<String, Object> bolts = new TreeMap<>();
        new TreeMap<>(topology.get_bolts())
                .forEach((id, bolt) -> bolts.put(convertId(id), buildComponent(id, bolt, bolt.get_bolt_object())));
        if (topology.is_set_shared_memory()) {
            topology.get_shared_memory().values().forEach(workers::addSharedMemory);
        }

        List<String> jvmOptions = workers.buildJvmOptions(support.warnings);
        if (isLocal) {
            String property = InprocMessaging.DIRECTORY_PROPERTY;
            jvmOptions.add("-D" + property + "=" + System.getProperty(property));
        }
        Map<String, Object> spec = new HashMap<>(Map.of("spouts", spouts, "bolts", bolts, "config", config));
        spec.put("java", buildJvm(jvmOptions));
        spec.put("workers", workers.buildWorkers(jvmOptions));
        spec.put("suspended", options != null && options.get_initial_status() == TopologyInitialStatus.INACTIVE);
        if (config.get(Config.TOPOLOGY_STATE_CHECKPOINT_INTERVAL) instanceof Number millis) {
            spec.put("state", Map.of("interval", millis.longValue() + "ms"));
        }
        return Map.of("name", name, "spec", spec, "errors", support.errors, "warnings", support.warnings);
    }

    /** As in Nimbus, the list {@code key} of each component applies to the whole topology. */
    private void mergeComponentLists(String key) {
        List<Map<String, Object>> configs = new ArrayList<>();
        new TreeMap<>(StormCommon.allComponents(topology)).values().forEach(each -> configs.add(StormCommon.componentConf(each)));
        configs.add(config);
        Set<Object> items = new LinkedHashSet<>();
        for (Map<String, Object> each : configs) {
            if (each.get(key) instanceof Collection<?> list) {
                items.addAll(list);
            }
        }
        if (!items.isEmpty()) {
            config.put(key, new ArrayList<>(items));
        }
    }

    private Map<String, Object> buildJvm(List<String> jvmOptions) {
        Map<String, Object> jvm = new HashMap<>();
        putUnlessEmpty(jvm, "options", jvmOptions);
        putUnlessEmpty(jvm, "env", config.get(Config.TOPOLOGY_ENVIRONMENT));
        List<String> libraries = new ArrayList<>();
        for (String key : List.of(Config.TOPOLOGY_CLASSPATH_BEGINNING, Config.TOPOLOGY_CLASSPATH)) {
            ObjectReader.getStrings(config.get(key)).forEach(paths -> libraries.addAll(List.of(paths.split(":"))));
        }
        jvm.put("libraries", libraries);
        if (topology.is_set_worker_hooks()) {
            putUnlessEmpty(jvm, "workerHooks", topology.get_worker_hooks().stream()
                    .map(hook -> SerializedComponent.encode(Utils.toByteArray(hook.duplicate())))
                    .toList());
        }
        return jvm;
    }

    /** {@code definition} is a Thrift SpoutSpec or Bolt. */
    private Map<String, Object> buildComponent(String id, Object definition, ComponentObject object) {
        if (!object.is_set_serialized_java()) {
            support.errors.add("Gale supports only serialized Java components, and `" + id + "` is a Thrift " + object.getSetField());
            return Map.of();
        }
        SerializedComponent serialized;
        try {
            serialized = SerializedComponent.read(object.get_serialized_java());
        } catch (IOException | ClassNotFoundException error) {
            support.errors.add("cannot deserialize `" + id + "`: " + error);
            return Map.of();
        }
        support.checkComponent(id, serialized);
        ComponentCommon common = StormCommon.getComponentCommon(definition);
        Map<String, Object> ownConfig = StormCommon.componentConf(definition);
        Map<String, Object> mergedConfig = Utils.merge(config, ownConfig);
        // The manifest's `tasks` replaces this key.
        ownConfig.remove(Config.TOPOLOGY_TASKS);

        Map<String, Object> java = new HashMap<>();
        java.put("class", serialized.findUserClass());
        java.put("object", SerializedComponent.encode(serialized.bytes()));
        putUnlessEmpty(java, "config", ownConfig);
        if (!convertId(id).equals(id)) {
            java.put("id", id);
        }
        if (serialized.isStateful()) {
            java.put("stateful", true);
        }
        addOutputs(java, common);

        Map<String, Object> component = new HashMap<>(Map.of("java", java));
        addScale(component, Thrift.getParallelismHint(common), mergedConfig, serialized.isStateful());
        if (definition instanceof Bolt) {
            component.put("inputs", buildInputs(id, common, java));
            int tickSeconds = ObjectReader.getInt(mergedConfig.get(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS), 0);
            if (tickSeconds > 0) {
                component.put("tick", tickSeconds + "s");
            }
        }
        return component;
    }

    private void addScale(Map<String, Object> component, int hint, Map<String, Object> mergedConfig, boolean isStateful) {
        Object declaredTasks = mergedConfig.get(Config.TOPOLOGY_TASKS);
        Object maxTasks = mergedConfig.get(Config.TOPOLOGY_MAX_TASK_PARALLELISM);
        int taskCount = Math.min(ObjectReader.getInt(declaredTasks, hint), ObjectReader.getInt(maxTasks, Integer.MAX_VALUE));
        int executorCount = Math.min(hint, taskCount);
        component.put("replicas", executorCount);
        // With `tasks`, a rebalance cannot give a component more tasks than its state or its code allows.
        if (declaredTasks != null || maxTasks != null || isStateful) {
            component.put("tasks", taskCount);
        }
        if (WorkerSettings.getMillicores(mergedConfig) > 0) {
            component.put("cpu", WorkerSettings.getMillicores(mergedConfig) + "m");
        }
        workers.addExecutors(executorCount, mergedConfig);
    }

    private static void addOutputs(Map<String, Object> java, ComponentCommon common) {
        Map<String, Object> outputs = new TreeMap<>();
        Map<String, Object> streamIds = new TreeMap<>();
        common.get_streams().forEach((streamId, stream) -> {
            if (!streamId.equals(CheckpointSpout.CHECKPOINT_STREAM_ID)) {
                outputs.put(convertStreamId(streamId), stream.get_output_fields());
                if (!convertStreamId(streamId).equals(streamId)) {
                    streamIds.put(convertStreamId(streamId), streamId);
                }
            }
        });
        java.put("outputs", outputs);
        putUnlessEmpty(java, "streamIds", streamIds);
    }

    /** Returns the bolt's inputs, and adds their custom groupings to {@code java}. */
    private List<Object> buildInputs(String id, ComponentCommon common, Map<String, Object> java) {
        Map<GlobalStreamId, Grouping> subscriptions =
                new TreeMap<>(Comparator.comparing(GlobalStreamId::get_componentId).thenComparing(GlobalStreamId::get_streamId));
        subscriptions.putAll(common.get_inputs());
        subscriptions.keySet().removeIf(stream -> stream.get_streamId().equals(CheckpointSpout.CHECKPOINT_STREAM_ID));
        support.checkInputs(id, subscriptions);
        List<Object> inputs = new ArrayList<>();
        Map<String, Object> customGroupings = new TreeMap<>();
        subscriptions.forEach((stream, grouping) -> {
            Map<String, Object> input = new HashMap<>();
            input.put("from", convertId(stream.get_componentId()));
            if (!stream.get_streamId().equals(Utils.DEFAULT_STREAM_ID)) {
                input.put("stream", convertStreamId(stream.get_streamId()));
            }
            input.put("grouping", getGroupingName(grouping));
            if (grouping.is_set_fields()) {
                putUnlessEmpty(input, "fields", grouping.get_fields());
            } else if (grouping.is_set_custom_serialized()) {
                String groupingName = "grouping-" + customGroupings.size();
                input.put("name", groupingName);
                customGroupings.put(groupingName, SerializedComponent.encode(grouping.get_custom_serialized()));
            }
            inputs.add(input);
        });
        putUnlessEmpty(java, "groupings", customGroupings);
        return inputs;
    }

    private static String getGroupingName(Grouping grouping) {
        return switch (grouping.getSetField()) {
            case FIELDS -> grouping.get_fields().isEmpty() ? "global" : "fields";
            case SHUFFLE -> "shuffle";
            case LOCAL_OR_SHUFFLE -> "localOrShuffle";
            case ALL -> "all";
            case NONE -> "none";
            case DIRECT -> "direct";
            case CUSTOM_OBJECT, CUSTOM_SERIALIZED -> "custom";
        };
    }

    /** Returns the name of a component in the manifest. It depends only on {@code id}, since state is stored under it. */
    private static String convertId(String id) {
        return VALID_NAME.matcher(id).matches() ? id : deriveName(id);
    }

    /** Gale reserves the name {@code errors} for its stream of bad tuples. */
    private static String convertStreamId(String id) {
        return id.equals("errors") ? deriveName(id) : convertId(id);
    }

    private static String deriveName(String id) {
        String prefix = id.replaceAll("[^A-Za-z0-9]+", "-").replaceAll("^-|-$", "");
        prefix = prefix.substring(0, Math.min(prefix.length(), MAX_NAME_PREFIX_LENGTH));
        CRC32 checksum = new CRC32();
        checksum.update(id.getBytes(StandardCharsets.UTF_8));
        return String.format("%s-%08x", prefix.isEmpty() ? "id" : prefix, checksum.getValue());
    }

    private static void putUnlessEmpty(Map<String, Object> target, String key, Object value) {
        if (value instanceof Map<?, ?> map && !map.isEmpty() || value instanceof List<?> list && !list.isEmpty()) {
            target.put(key, value);
        }
    }
}
