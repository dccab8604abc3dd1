package dev.gale.host;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.generated.Bolt;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.NullStruct;
import org.apache.storm.generated.SpoutSpec;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.StreamInfo;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.task.WorkerUserContext;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/** Builds Storm's configuration and contexts from the plan. */
final class Contexts {
    /** Workers have no port that Java code could use, so this base only makes the numbers distinct. */
    private static final int FIRST_PORT = 6700;
    private static final String RESOURCES = "resources/";

    final Map<String, Object> config;
    final WorkerUserContext workerContext;
    final StormMetricRegistry metricRegistry = new StormMetricRegistry();
    private final Plan plan;
    private final Map<String, Map<String, Fields>> fields = new HashMap<>();
    private final Map<String, Object> defaultResources = new HashMap<>();
    private final Map<String, Object> userResources = new ConcurrentHashMap<>();

    Contexts(Plan plan) throws IOException {
        this.plan = plan;
        config = buildConfig(plan);
        StormTopology topology = new StormTopology(new HashMap<>(), new HashMap<>(), new HashMap<>());
        Map<Integer, String> taskComponents = new HashMap<>();
        List<Integer> localTasks = new ArrayList<>();
        for (Plan.Component component : plan.components) {
            addComponent(topology, component);
            component.tasks().forEach(task -> taskComponents.put(task, component.id()));
            localTasks.addAll(component.tasks().stream().filter(plan::isLocal).toList());
        }
        fields.put(Constants.SYSTEM_COMPONENT_ID, Map.of(Constants.SYSTEM_TICK_STREAM_ID, new Fields("rate_secs")));
        int poolSize = ObjectReader.getInt(config.get(Config.TOPOLOGY_WORKER_SHARED_THREAD_POOL_SIZE));
        defaultResources.put(WorkerTopologyContext.SHARED_EXECUTOR, Executors.newFixedThreadPool(poolSize));
        Path directory = Path.of(plan.description.getString("directory"));
        Path resources = extractResources(Path.of(plan.description.getString("jar")), directory);
        Path pids = Files.createDirectory(directory.resolve("pids"));
        workerContext = new WorkerUserContext(topology, config, taskComponents, plan.getTasksByComponent(), fields,
                (String) config.get(Config.STORM_ID), resources.toString(), pids.toString(), FIRST_PORT + plan.worker,
                localTasks, defaultResources, userResources, new AtomicReference<>(Map.of()),
                "worker-" + plan.worker, new AtomicReference<>(Map.of()));
    }

    TopologyContext createTaskContext(int task, Map<String, Object> taskConfig, Map<String, Object> executorData,
            Map<Integer, Map<Integer, Map<String, IMetric>>> metrics, AtomicBoolean isPrepared) {
        WorkerTopologyContext worker = workerContext;
        return new TopologyContext(worker.getRawTopology(), taskConfig, worker.getTaskToComponent(),
                plan.getTasksByComponent(), fields, new HashMap<>(), worker.getStormId(), worker.getCodeDir(),
                worker.getPIDDir(), task, worker.getThisWorkerPort(), worker.getThisWorkerTasks(), defaultResources,
                userResources, executorData, metrics, isPrepared, metricRegistry);
    }

    private static Map<String, Object> buildConfig(Plan plan) {
        Map<String, Object> config = new HashMap<>(Utils.readDefaultConfig());
        config.put(Config.STORM_CLUSTER_MODE, "distributed");
        config.put(Config.TOPOLOGY_NAME, plan.description.getString("name"));
        config.put(Config.TOPOLOGY_WORKERS, plan.workerCount);
        config.putAll(plan.description.getObject("config").map());
        config.put(Config.STORM_ID, config.get(Config.TOPOLOGY_NAME) + "-" + plan.description.getString("lineage"));
        // As Nimbus does, this gives the sender and the receiver the registrations of all components.
        for (String key : List.of(Config.TOPOLOGY_KRYO_REGISTER, Config.TOPOLOGY_KRYO_DECORATORS)) {
            Set<Object> merged = new LinkedHashSet<>();
            for (Plan.Component component : plan.components) {
                if (component.java() != null) {
                    addRegistrations(merged, component.java().getObject("config").map().get(key));
                }
            }
            addRegistrations(merged, config.get(key));
            config.put(key, new ArrayList<>(merged));
        }
        return config;
    }

    private static void addRegistrations(Set<Object> merged, Object registrations) {
        if (registrations instanceof List<?> list) {
            merged.addAll(list);
        } else if (registrations != null) {
            merged.add(registrations);
        }
    }

    private void addComponent(StormTopology topology, Plan.Component component) {
        ComponentCommon common = new ComponentCommon(new HashMap<>(), new HashMap<>());
        common.set_parallelism_hint(component.tasks().size());
        Plan.Json settings = component.java() == null ? new Plan.Json(Map.of()) : component.java();
        common.set_json_conf(JSONValue.toJSONString(settings.getObject("config").map()));
        Map<String, Fields> streamFields = new HashMap<>();
        for (Plan.Stream stream : component.streams()) {
            streamFields.put(stream.id(), stream.fields());
            // Code that iterates over its own streams must not find the worker's `errors` among them.
            if (stream.index() < component.streams().size() - 1 || component.java() == null) {
                boolean isDirect = stream.subscribers().stream().anyMatch(edge -> edge.route().equals("direct"));
                common.put_to_streams(stream.id(), new StreamInfo(stream.fields().toList(), isDirect));
            }
        }
        fields.put(component.id(), streamFields);
        for (Plan.Edge edge : component.inputs()) {
            common.put_to_inputs(new GlobalStreamId(edge.stream().componentId(), edge.stream().id()), describeGrouping(edge));
        }
        ComponentObject object = ComponentObject.serialized_java(new byte[0]);
        if (component.isSpout()) {
            topology.put_to_spouts(component.id(), new SpoutSpec(object, common));
        } else {
            topology.put_to_bolts(component.id(), new Bolt(object, common));
        }
    }

    private static Grouping describeGrouping(Plan.Edge edge) {
        return switch (edge.route()) {
            case "fields", "global" -> Grouping.fields(Groupings.getKeyFields(edge).toList());
            case "shuffle" -> Grouping.shuffle(new NullStruct());
            case "localOrShuffle" -> Grouping.local_or_shuffle(new NullStruct());
            case "all" -> Grouping.all(new NullStruct());
            case "direct" -> Grouping.direct(new NullStruct());
            case "custom", "partialKey" -> Grouping.custom_serialized(new byte[0]);
            default -> Grouping.none(new NullStruct());
        };
    }

    /** Returns the working directory of multilang components, with the jar's resources in it. */
    private static Path extractResources(Path jar, Path directory) throws IOException {
        Path resources = Files.createDirectory(directory.resolve(RESOURCES));
        if (Files.isDirectory(jar)) {
            return Files.isDirectory(jar.resolve(RESOURCES)) ? jar.resolve(RESOURCES) : resources;
        }
        try (ZipFile archive = new ZipFile(jar.toFile())) {
            for (ZipEntry entry : Collections.list(archive.entries())) {
                if (!entry.getName().startsWith(RESOURCES)) {
                    continue;
                }
                Path path = directory.resolve(entry.getName()).normalize();
                if (!entry.isDirectory() && path.startsWith(resources)) {
                    Files.createDirectories(path.getParent());
                    try (InputStream content = archive.getInputStream(entry)) {
                        Files.copy(content, path);
                    }
                    // A jar does not store permissions.
                    path.toFile().setExecutable(true);
                }
            }
        }
        return resources;
    }
}
