package dev.gale.host;

import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.storm.Config;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.grouping.PartialKeyGrouping;
import org.apache.storm.tuple.Fields;

/** Implements the groupings between Java components. */
final class Groupings {
    /** Chooses the tasks that receive a tuple. It is called with the lock of the sender's outbox. */
    interface Partitioner {
        List<Integer> chooseTasks(List<Object> values);
    }

    private Groupings() {}

    static Fields getKeyFields(Plan.Edge edge) {
        return new Fields(edge.slots().stream().map(edge.stream().fields()::get).toList());
    }

    static Partitioner createPartitioner(Worker worker, Task sender, Plan.Edge edge)
            throws IOException, ClassNotFoundException {
        List<Integer> tasks = List.copyOf(edge.bolt().tasks());
        // The results are preallocated, so that choosing a task allocates nothing.
        List<List<Integer>> choices = tasks.stream().map(List::of).toList();
        List<List<Integer>> localChoices = choices.stream().filter(task -> worker.plan.isLocal(task.get(0))).toList();
        List<List<Integer>> preferred = localChoices.isEmpty() ? choices : localChoices;
        Outbox outbox = sender.executor.outbox;
        return switch (edge.route()) {
            case "all" -> values -> tasks;
            case "global" -> values -> choices.get(0);
            case "modulo" -> values -> choices.get(sender.index % choices.size());
            case "fields" -> createFieldsPartitioner(edge, choices);
            case "localOrShuffle" -> new Shuffle(outbox, preferred, preferred);
            case "shuffle" -> Boolean.TRUE.equals(worker.contexts.config.get(Config.TOPOLOGY_DISABLE_LOADAWARE_MESSAGING))
                    ? new Shuffle(outbox, choices, List.of())
                    : new Shuffle(outbox, preferred, choices);
            case "partialKey" -> prepareGrouping(worker, sender, edge, new PartialKeyGrouping(getKeyFields(edge)));
            case "custom" -> prepareGrouping(worker, sender, edge, Components.deserializeObject(
                    edge.bolt().java().getObject("groupings").getString(edge.name()), CustomStreamGrouping.class));
            default -> throw new IllegalArgumentException("the route `" + edge.route() + "` has no partitioner");
        };
    }

    private static Partitioner prepareGrouping(Worker worker, Task sender, Plan.Edge edge, CustomStreamGrouping grouping) {
        GlobalStreamId stream = new GlobalStreamId(edge.stream().componentId(), edge.stream().id());
        grouping.prepare(worker.contexts.workerContext, stream, worker.contexts.workerContext.getComponentTasks(edge.bolt().id()));
        return values -> {
            // The grouping may reuse its list while this emit waits for credit.
            List<Integer> chosen = List.copyOf(grouping.chooseTasks(sender.id, values));
            for (int task : chosen) {
                if (!Emitter.hasTask(edge.bolt(), task)) {
                    throw new IllegalStateException(grouping.getClass().getName() + " chose the task " + task
                            + ", but those of `" + edge.bolt().id() + "` are " + edge.bolt().tasks());
                }
            }
            return chosen;
        };
    }

    private static Partitioner createFieldsPartitioner(Plan.Edge edge, List<List<Integer>> choices) {
        int[] slots = edge.slots().stream().mapToInt(Integer::intValue).toArray();
        return values -> {
            int hash = 1;
            for (int slot : slots) {
                hash = 31 * hash + hashValue(values.get(slot));
            }
            return choices.get(Math.floorMod(hash, choices.size()));
        };
    }

    /**
     * Returns the hash code that Storm uses, unless that could differ between two JVMs, or from the hash code of the
     * same key from a component of another kind, which {@code worker/spi/src/java_hash.rs} computes.
     */
    static int hashValue(Object value) {
        if (value instanceof String text) {
            return text.hashCode();
        } else if (value instanceof Integer || value instanceof Short || value instanceof Byte || value instanceof BigInteger) {
            return Long.hashCode(((Number) value).longValue());
        } else if (value instanceof BigDecimal number) {
            return Double.hashCode(number.doubleValue());
        } else if (value instanceof Enum<?> constant) {
            return constant.name().hashCode();
        } else if (value instanceof List<?> items) {
            int hash = 1;
            for (Object item : items) {
                hash = 31 * hash + hashValue(item);
            }
            return hash;
        } else if (value == null) {
            return 0;
        }
        return value.getClass().isArray() ? Arrays.deepHashCode(new Object[] {value}) - 31 : value.hashCode();
    }

    /** Rotates over the preferred tasks, and uses a fallback that has credit if the next one has none. */
    private static final class Shuffle implements Partitioner {
        private final Outbox outbox;
        private final List<List<Integer>> preferred;
        private final List<List<Integer>> fallbacks;
        private int preferredCursor;
        private int fallbackCursor;

        Shuffle(Outbox outbox, List<List<Integer>> preferred, List<List<Integer>> fallbacks) {
            this.outbox = outbox;
            this.preferred = preferred;
            this.fallbacks = fallbacks;
            preferredCursor = ThreadLocalRandom.current().nextInt(preferred.size());
        }

        @Override
        public List<Integer> chooseTasks(List<Object> values) {
            preferredCursor = (preferredCursor + 1) % preferred.size();
            List<Integer> choice = preferred.get(preferredCursor);
            for (int attempt = 0; attempt < fallbacks.size() && !outbox.getChannel(choice.get(0)).hasCredit(); attempt++) {
                fallbackCursor = (fallbackCursor + 1) % fallbacks.size();
                if (outbox.getChannel(fallbacks.get(fallbackCursor).get(0)).hasCredit()) {
                    return fallbacks.get(fallbackCursor);
                }
            }
            return choice;
        }
    }
}
