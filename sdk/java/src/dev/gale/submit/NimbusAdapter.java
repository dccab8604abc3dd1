package dev.gale.submit;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;
import org.apache.storm.utils.WrappedInvalidTopologyException;
import org.apache.storm.utils.WrappedNotAliveException;

/** Implements the calls of Nimbus that a main method makes. A topology's id is its name. */
public final class NimbusAdapter implements InvocationHandler {
    /** Whether the topologies run on this machine and not on the cluster. */
    private final boolean isLocal;
    private final Map<String, StormTopology> submittedTopologies = new ConcurrentHashMap<>();

    private NimbusAdapter(boolean isLocal) {
        this.isLocal = isLocal;
    }

    /** Returns a new adapter, which every later {@link NimbusClient} uses. */
    public static Nimbus.Iface install(boolean isLocal) {
        Class<?>[] interfaces = {Nimbus.Iface.class};
        ClassLoader loader = NimbusAdapter.class.getClassLoader();
        Nimbus.Iface nimbus = (Nimbus.Iface) Proxy.newProxyInstance(loader, interfaces, new NimbusAdapter(isLocal));
        new NimbusClient.LocalOverride(nimbus);
        return nimbus;
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] args) throws Exception {
        if (method.getDeclaringClass() == Object.class) {
            return method.invoke(this, args);
        }
        String name = args != null && args[0] instanceof String text ? text : null;
        return switch (method.getName()) {
            // Submitting a name again updates the topology.
            case "isTopologyNameAllowed" -> true;
            // The command reads the jar from its path.
            case "beginFileUpload" -> "gale";
            case "uploadChunk", "finishFileUpload" -> null;
            case "submitTopology" -> submit(name, (String) args[2], (StormTopology) args[3], null);
            case "submitTopologyWithOpts" ->
                submit(name, (String) args[2], (StormTopology) args[3], (SubmitOptions) args[4]);
            case "killTopology" -> change("kill", name, Map.of("waitSeconds", 0));
            case "killTopologyWithOpts" ->
                change("kill", name, Map.of("waitSeconds", Math.max(0, ((KillOptions) args[1]).get_wait_secs())));
            case "activate", "deactivate" -> change(method.getName(), name, Map.of());
            case "rebalance" -> change("rebalance", name, describeRebalance((RebalanceOptions) args[1]));
            case "getClusterInfo" -> new ClusterSummary(List.of(), listSummaries(), List.of());
            case "getTopologySummaries" -> listSummaries();
            case "getTopologySummary", "getTopologySummaryByName" -> buildSummary(findTopology(name));
            case "getTopologyInfo", "getTopologyInfoWithOpts", "getTopologyInfoByName", "getTopologyInfoByNameWithOpts" ->
                buildInfo(buildSummary(findTopology(name)));
            case "getTopologyConf" -> JSONValue.toJSONString(findTopology(name).get("config"));
            case "getNimbusConf" -> JSONValue.toJSONString(Utils.readStormConfig());
            case "getTopology", "getUserTopology" -> getSubmittedTopology(name);
            default -> refuseCall(method.getName());
        };
    }

    private Object submit(String name, String configJson, StormTopology topology, SubmitOptions options)
            throws InvalidTopologyException {
        try {
            send("submit", new SpecBuilder(name, configJson, topology, options, isLocal).buildSubmission());
        } catch (CommandClient.RequestException error) {
            InvalidTopologyException refusal = new WrappedInvalidTopologyException(error.getMessage());
            refusal.initCause(error);
            throw refusal;
        }
        submittedTopologies.put(name, topology);
        return null;
    }

    private StormTopology getSubmittedTopology(String name) throws NotAliveException {
        if (!submittedTopologies.containsKey(name)) {
            throw new WrappedNotAliveException(name + " has not been submitted by this command");
        }
        return submittedTopologies.get(name);
    }

    private Object refuseCall(String method) {
        String feature = method.contains("Blob") ? "the blob store (Nimbus." + method + ")" : "Nimbus." + method;
        return send("refuse", Map.of("message", "Gale does not support " + feature));
    }

    private Object change(String method, String name, Map<String, ?> parameters) throws NotAliveException {
        findTopology(name);
        Map<String, Object> request = new HashMap<>(parameters);
        request.put("name", name);
        return send(method, request);
    }

    private Object send(String method, Map<String, ?> parameters) {
        Map<String, Object> request = new HashMap<>(parameters);
        request.put("isLocal", isLocal);
        return CommandClient.send(method, request);
    }

    private Map<String, ?> describeRebalance(RebalanceOptions options) {
        if (options.is_set_topology_conf_overrides() || options.is_set_topology_resources_overrides()) {
            refuseCall("rebalance with overrides of the configuration or of resources");
        }
        Map<String, Object> counts = new HashMap<>();
        counts.put("workers", options.is_set_num_workers() ? options.get_num_workers() : null);
        counts.put("executors", options.is_set_num_executors() ? options.get_num_executors() : Map.of());
        return Map.of("counts", counts);
    }

    private List<Map<?, ?>> listTopologies() {
        return ((List<?>) send("list", Map.of())).stream().<Map<?, ?>>map(Map.class::cast).toList();
    }

    private Map<?, ?> findTopology(String name) throws NotAliveException {
        return listTopologies().stream()
                .filter(topology -> topology.get("name").equals(name))
                .findAny()
                .orElseThrow(() -> new WrappedNotAliveException(name + " is not alive"));
    }

    private List<TopologySummary> listSummaries() {
        return new ArrayList<>(listTopologies().stream().map(NimbusAdapter::buildSummary).toList());
    }

    private static TopologySummary buildSummary(Map<?, ?> topology) {
        String name = (String) topology.get("name");
        return new TopologySummary(
                name,
                name,
                getInteger(topology, "taskCount"),
                getInteger(topology, "executorCount"),
                getInteger(topology, "workerCount"),
                getInteger(topology, "uptimeSeconds"),
                (Boolean) topology.get("isSuspended") ? "INACTIVE" : "ACTIVE");
    }

    private static int getInteger(Map<?, ?> topology, String key) {
        return ((Number) topology.get(key)).intValue();
    }

    /** The result lists no executors, because Gale does not keep Storm's statistics of them. */
    private static TopologyInfo buildInfo(TopologySummary summary) {
        return new TopologyInfo(
                summary.get_id(), summary.get_name(), summary.get_uptime_secs(), List.of(), summary.get_status(), Map.of());
    }
}
