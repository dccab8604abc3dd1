package dev.gale.host;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.ObjectInputStream;
import java.lang.reflect.Field;
import java.util.Base64;
import java.util.zip.GZIPInputStream;
import org.apache.storm.topology.BasicBoltExecutor;
import org.apache.storm.topology.CheckpointTupleForwarder;
import org.apache.storm.topology.IBasicBolt;
import org.apache.storm.topology.IStatefulWindowedBolt;
import org.apache.storm.topology.IWindowedBolt;
import org.apache.storm.topology.PersistentWindowedBoltExecutor;
import org.apache.storm.topology.StatefulBoltExecutor;
import org.apache.storm.topology.StatefulWindowedBoltExecutor;
import org.apache.storm.topology.WindowedBoltExecutor;

/** Creates the objects of users' components. */
final class Components {
    private static final byte GZIP_MAGIC = 0x1f;

    private Components() {}

    /** Returns an {@code ISpout}, an {@code IBolt} or an {@code IStatefulBolt}, if the class is a component. */
    static Object createComponent(Plan.Json java) throws IOException, ReflectiveOperationException {
        String serialized = java.getString("object");
        Object object = serialized != null
                ? deserializeObject(serialized, Object.class)
                : Class.forName(java.getString("class")).getConstructor().newInstance();
        // These implement Storm's checkpoint protocol, which Gale's barriers replace.
        for (Class<?> wrapper : new Class<?>[] {StatefulBoltExecutor.class, CheckpointTupleForwarder.class}) {
            if (wrapper.isInstance(object)) {
                Field bolt = wrapper.getDeclaredField("bolt");
                bolt.setAccessible(true);
                return bolt.get(object);
            }
        }
        if (object instanceof IStatefulWindowedBolt<?> bolt) {
            return bolt.isPersistent() ? new PersistentWindowedBoltExecutor<>(bolt) : new StatefulWindowedBoltExecutor<>(bolt);
        }
        if (object instanceof IWindowedBolt bolt) {
            return new WindowedBoltExecutor(bolt);
        }
        return object instanceof IBasicBolt bolt ? new BasicBoltExecutor(bolt) : object;
    }

    /** Reads an object of the manifest, which is as trusted as the jars that the manifest names. */
    static <T> T deserializeObject(String base64, Class<T> type) throws IOException, ClassNotFoundException {
        byte[] bytes = Base64.getMimeDecoder().decode(base64);
        InputStream source = new ByteArrayInputStream(bytes);
        boolean isCompressed = bytes.length > 0 && bytes[0] == GZIP_MAGIC;
        try (ObjectInputStream objects = new ObjectInputStream(isCompressed ? new GZIPInputStream(source) : source)) {
            return type.cast(objects.readObject());
        }
    }
}
