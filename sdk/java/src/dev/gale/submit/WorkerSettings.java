package dev.gale.submit;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.apache.storm.Config;
import org.apache.storm.generated.SharedMemory;
import org.apache.storm.utils.ObjectReader;

/** Derives the settings of worker pods and of their JVMs from a topology's configuration and resource loads. */
final class WorkerSettings {
    /** The default of Storm's {@code worker.heap.memory.mb}. */
    private static final int DEFAULT_HEAP_MEGABYTES = 768;
    /** The share of a container's memory limit that the worker gives to the heap. */
    private static final double HEAP_SHARE = 0.5;
    /** With a much smaller CPU request, a JVM on a busy node takes minutes to start. */
    private static final int MIN_MILLICORES = 500;
    private static final Pattern MAX_HEAP_OPTION = Pattern.compile("-Xmx(\\d+)([kKmMgG]?)");
    private static final Pattern WORKER_PLACEHOLDER = Pattern.compile("%(ID|WORKER-ID|WORKER-PORT|OFF-HEAP-MEM|LIMIT-MEM)%");

    private final Map<String, Object> config;
    private final int workerCount;
    /** The mean loads of one worker. */
    private double heapMegabytes;
    private double offHeapMegabytes;
    private double millicores;

    WorkerSettings(Map<String, Object> config) {
        this.config = config;
        workerCount = ObjectReader.getInt(config.get(Config.TOPOLOGY_WORKERS), 1);
    }

    /** Returns the CPU load of one executor, or 0 if it has none. Storm counts a core as 100. */
    static long getMillicores(Map<String, Object> componentConfig) {
        return Math.round(10 * getLoad(componentConfig, Config.TOPOLOGY_COMPONENT_CPU_PCORE_PERCENT));
    }

    private static double getLoad(Map<String, Object> componentConfig, String key) {
        return ObjectReader.getDouble(componentConfig.get(key), 0.0);
    }

    void addExecutors(int executorCount, Map<String, Object> componentConfig) {
        double executorsPerWorker = (double) executorCount / Math.max(1, workerCount);
        heapMegabytes += executorsPerWorker * getLoad(componentConfig, Config.TOPOLOGY_COMPONENT_RESOURCES_ONHEAP_MEMORY_MB);
        offHeapMegabytes += executorsPerWorker * getLoad(componentConfig, Config.TOPOLOGY_COMPONENT_RESOURCES_OFFHEAP_MEMORY_MB);
        millicores += executorsPerWorker * getMillicores(componentConfig);
    }

    void addSharedMemory(SharedMemory memory) {
        heapMegabytes += memory.get_on_heap();
        offHeapMegabytes += memory.get_off_heap_worker() + memory.get_off_heap_node();
    }

    private long computeDefaultHeapMegabytes() {
        int configured = ObjectReader.getInt(config.get(Config.WORKER_HEAP_MEMORY_MB), DEFAULT_HEAP_MEGABYTES);
        return Math.max(configured, Math.round(heapMegabytes));
    }

    /** Returns the JVM's options. Those that refer to a supervisor's slot are left out, with a warning. */
    List<String> buildJvmOptions(List<String> warnings) {
        List<String> options = new ArrayList<>();
        for (String key : List.of(Config.TOPOLOGY_WORKER_CHILDOPTS, Config.TOPOLOGY_WORKER_GC_CHILDOPTS)) {
            Object value = config.get(key);
            List<String> words = value instanceof String text ? List.of(text.split("\\s+")) : ObjectReader.getStrings(value);
            for (String word : words) {
                if (WORKER_PLACEHOLDER.matcher(word).find()) {
                    warnings.add("`" + word + "` in `" + key + "` is ignored, because its placeholder has no value in a pod");
                } else if (!word.isBlank()) {
                    options.add(word.replace("%HEAP-MEM%", Long.toString(computeDefaultHeapMegabytes()))
                            .replace("%TOPOLOGY-ID%", (String) config.get(Config.TOPOLOGY_NAME)));
                }
            }
        }
        return options;
    }

    /** Returns {@code spec.workers}, with a memory limit under which the heap has the size that it has on Storm. */
    Map<String, Object> buildWorkers(List<String> jvmOptions) {
        long heap = computeDefaultHeapMegabytes();
        for (String option : jvmOptions) {
            Matcher match = MAX_HEAP_OPTION.matcher(option);
            if (match.matches()) {
                String unit = match.group(2).toLowerCase(Locale.ROOT);
                int shift = unit.isEmpty() ? 0 : 10 * ("kmg".indexOf(unit) + 1);
                heap = Long.parseLong(match.group(1)) << shift >> 20;
            }
        }
        // The worker and the JVM's own memory do not shrink with a small heap.
        String memory = Math.round(Math.max(heap, DEFAULT_HEAP_MEGABYTES) / HEAP_SHARE + offHeapMegabytes) + "Mi";
        String cpu = Math.max(MIN_MILLICORES, Math.round(millicores)) + "m";
        return Map.of(
                "replicas", workerCount,
                "image", selectImage(),
                "resources", Map.of("requests", Map.of("cpu", cpu, "memory", memory), "limits", Map.of("memory", memory)));
    }

    /** Returns the image of the oldest long-term release of Java that loads every class that this JVM loads. */
    private static String selectImage() {
        int version = Runtime.version().feature();
        return "eclipse-temurin:" + IntStream.of(17, 21, 25).filter(lts -> lts >= version).findFirst().orElse(version) + "-jre";
    }
}
