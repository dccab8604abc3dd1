package dev.gale.host;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiConsumer;
import org.apache.storm.state.KeyValueState;

/**
 * A {@link KeyValueState} on the heap, whose changes are part of Gale's checkpoints.
 *
 * <p>With Storm's default provider, a bolt can change a value without another {@code put}. So reading a mutable
 * value counts as a change.
 */
final class CheckpointedState<K, V> implements KeyValueState<K, V> {
    private static final class Slot<K, V> {
        final K key;
        /** It is null from a deletion until the next snapshot. */
        V value;
        /** The key as it is stored. Equal keys may serialize differently, so it is computed once. */
        byte[] storedKey;
        boolean isDirty;

        Slot(K key) {
            this.key = key;
        }
    }

    private final byte[] keyPrefix;
    private final StateCodec codec;
    private final Map<K, Slot<K, V>> slots = new HashMap<>();
    private final List<Slot<K, V>> dirtySlots = new ArrayList<>();

    @SuppressWarnings("unchecked")
    CheckpointedState(String namespace, StateCodec codec, Map<ByteBuffer, byte[]> restored) {
        this.codec = codec;
        keyPrefix = (namespace + '\0').getBytes(StandardCharsets.UTF_8);
        restored.forEach((key, value) -> {
            Slot<K, V> slot = new Slot<>((K) codec.deserializeObject(key.array()));
            slot.value = (V) codec.deserializeObject(value);
            slot.storedKey = addPrefix(key.array());
            slots.put(slot.key, slot);
        });
    }

    private byte[] addPrefix(byte[] key) {
        return ByteBuffer.allocate(keyPrefix.length + key.length).put(keyPrefix).put(key).array();
    }

    private void markDirty(Slot<K, V> slot) {
        if (!slot.isDirty) {
            slot.isDirty = true;
            dirtySlots.add(slot);
        }
    }

    private V exposeValue(Slot<K, V> slot) {
        V value = slot.value;
        if (!(value instanceof Long || value instanceof Integer || value instanceof String
                || value instanceof Double || value instanceof Boolean)) {
            markDirty(slot);
        }
        return value;
    }

    @Override
    public synchronized void put(K key, V value) {
        Objects.requireNonNull(value, "a state's value cannot be null");
        Slot<K, V> slot = slots.computeIfAbsent(Objects.requireNonNull(key, "a state's key cannot be null"), Slot::new);
        slot.value = value;
        markDirty(slot);
    }

    @Override
    public synchronized V get(K key) {
        Slot<K, V> slot = slots.get(key);
        return slot == null ? null : exposeValue(slot);
    }

    @Override
    public V get(K key, V defaultValue) {
        V value = get(key);
        return value == null ? defaultValue : value;
    }

    @Override
    public synchronized V delete(K key) {
        Slot<K, V> slot = slots.get(key);
        if (slot == null) {
            return null;
        }
        V value = slot.value;
        slot.value = null;
        markDirty(slot);
        return value;
    }

    /** Iterates over a copy, so the caller may change the state meanwhile. */
    @Override
    public synchronized Iterator<Map.Entry<K, V>> iterator() {
        List<Map.Entry<K, V>> entries = new ArrayList<>();
        for (Slot<K, V> slot : slots.values()) {
            if (slot.value != null) {
                entries.add(Map.entry(slot.key, exposeValue(slot)));
            }
        }
        Iterator<Map.Entry<K, V>> copy = entries.iterator();
        return new Iterator<>() {
            private K lastKey;

            @Override
            public boolean hasNext() {
                return copy.hasNext();
            }

            @Override
            public Map.Entry<K, V> next() {
                Map.Entry<K, V> entry = copy.next();
                lastKey = entry.getKey();
                return entry;
            }

            @Override
            public void remove() {
                delete(lastKey);
            }
        };
    }

    /** Passes each changed entry to {@code sink} in its stored form. The value of a deleted key is null. */
    synchronized void drainChanges(BiConsumer<byte[], byte[]> sink) {
        for (Slot<K, V> slot : dirtySlots) {
            slot.isDirty = false;
            if (slot.value != null) {
                if (slot.storedKey == null) {
                    slot.storedKey = addPrefix(codec.serializeObject(slot.key));
                }
                sink.accept(slot.storedKey, codec.serializeObject(slot.value));
            } else if (slots.remove(slot.key, slot) && slot.storedKey != null) {
                sink.accept(slot.storedKey, null);
            }
        }
        dirtySlots.clear();
    }

    // Gale's checkpoint commits the changes.

    @Override
    public void prepareCommit(long transactionId) {}

    @Override
    public void commit(long transactionId) {}

    @Override
    public void commit() {}

    @Override
    public void rollback() {
        throw new UnsupportedOperationException("Gale rolls a state back only by restoring a checkpoint");
    }
}
