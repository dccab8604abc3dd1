package dev.gale.host;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.shade.net.minidev.json.parser.ParseException;
import org.apache.storm.tuple.Fields;

/** The components and the placement of a run, as {@code worker/hosts/src/java/description.rs} writes them. */
final class Plan {
    /** A JSON object. An absent key is equivalent to an empty value. */
    record Json(Map<String, Object> map) {
        @SuppressWarnings("unchecked")
        <T> T get(String key, T absent) {
            Object value = map.get(key);
            return value == null ? absent : (T) value;
        }

        String getString(String key) {
            return get(key, null);
        }

        boolean getBoolean(String key) {
            return get(key, false);
        }

        long getLong(String key) {
            return this.<Number>get(key, 0).longValue();
        }

        int getInt(String key) {
            return (int) getLong(key);
        }

        Json getObject(String key) {
            return new Json(get(key, Map.of()));
        }

        List<Json> getObjects(String key) {
            return this.<List<Map<String, Object>>>get(key, List.of()).stream().map(Json::new).toList();
        }
    }

    /** A spout or bolt of any kind. {@code java} is null for other kinds. */
    record Component(String id, Json description, Json java, List<Integer> tasks, List<Stream> streams, List<Edge> inputs) {
        boolean isSpout() {
            return inputs.isEmpty();
        }
    }

    /** An output stream. {@code number} is its index among all streams of the topology. */
    record Stream(int number, int index, String componentId, String id, Fields fields, List<Edge> subscribers) {}

    /** A bolt's subscription. The JVMs route it if {@code isJavaEdge}, and otherwise the workers do. */
    record Edge(Stream stream, Component bolt, String route, List<Integer> slots, String name, boolean isJavaEdge) {}

    /** The location of a task. An executor's id is that of its first task. */
    record Placement(Component component, int executor, int worker) {}

    final Json description;
    final int worker;
    final List<Component> components = new ArrayList<>();
    final List<Stream> streams = new ArrayList<>();
    /** The placements by task id. Ids start at 1. */
    final List<Placement> placements = new ArrayList<>();
    int workerCount;

    @SuppressWarnings("unchecked")
    Plan(String text) throws ParseException {
        // This is the parser of Storm's workers, so numbers in the configuration get the same types.
        description = new Json((Map<String, Object>) JSONValue.parseWithException(text));
        if (description.getInt("version") != Protocol.VERSION) {
            throw new IllegalStateException("the Java host in `java.libraries` has the protocol version "
                    + Protocol.VERSION + ", but the worker needs " + description.getInt("version")
                    + "; submit the topology again");
        }
        worker = description.getInt("worker");
        placements.add(null);
        description.getObjects("components").forEach(this::addComponent);
    }

    private void addComponent(Json json) {
        Json java = json.map().get("java") == null ? null : json.getObject("java");
        Component component = new Component(
                json.getString("id"), json, java, new ArrayList<>(), new ArrayList<>(), new ArrayList<>());
        for (Json task : json.getObjects("tasks")) {
            component.tasks().add(task.getInt("id"));
            placements.add(new Placement(component, task.getInt("executor"), task.getInt("worker")));
            workerCount = Math.max(workerCount, task.getInt("worker") + 1);
        }
        for (Json stream : json.getObjects("streams")) {
            Fields fields = new Fields(stream.<List<String>>get("fields", List.of()));
            streams.add(new Stream(streams.size(), component.streams().size(), component.id(),
                    stream.getString("id"), fields, new ArrayList<>()));
            component.streams().add(streams.get(streams.size() - 1));
        }
        for (Json input : json.getObjects("inputs")) {
            Stream stream = components.get(input.getInt("component")).streams().get(input.getInt("stream"));
            // With `deletes: field`, the bolt receives one more field than the source emits.
            Fields fields = new Fields(input.get("fields", stream.fields().toList()));
            Stream view = new Stream(stream.number(), stream.index(), stream.componentId(), stream.id(), fields, stream.subscribers());
            Edge edge = new Edge(view, component, input.getString("route"), input.get("slots", List.of()),
                    input.getString("name"), input.getBoolean("isJavaEdge"));
            component.inputs().add(edge);
            stream.subscribers().add(edge);
        }
        components.add(component);
    }

    Map<String, List<Integer>> getTasksByComponent() {
        Map<String, List<Integer>> tasks = new HashMap<>();
        components.forEach(component -> tasks.put(component.id(), component.tasks()));
        return tasks;
    }

    boolean isLocal(int task) {
        return placements.get(task).worker() == worker;
    }
}
