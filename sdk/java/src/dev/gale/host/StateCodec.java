package dev.gale.host;

import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.KryoException;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.util.DefaultInstantiatorStrategy;
import java.util.ConcurrentModificationException;
import org.objenesis.strategy.StdInstantiatorStrategy;

/**
 * Serializes the keys and values of a state. An instance is not thread-safe.
 *
 * <p>Classes are stored by name, because the ids of registrations change with the topology's configuration.
 */
final class StateCodec {
    /** A window's timer thread may change a value while it is being written. */
    private static final int MAX_ATTEMPTS = 10;

    private final Kryo kryo = new Kryo();
    private final Buffer buffer = new Buffer();

    StateCodec() {
        kryo.setRegistrationRequired(false);
        // The default state provider of Storm accepts any object, including one with cycles.
        kryo.setReferences(true);
        kryo.setInstantiatorStrategy(new DefaultInstantiatorStrategy(new StdInstantiatorStrategy()));
    }

    byte[] serializeObject(Object object) {
        for (int attempt = 1; ; attempt++) {
            buffer.clear();
            try {
                kryo.writeClassAndObject(buffer, object);
                return buffer.toBytes();
            } catch (KryoException | ConcurrentModificationException error) {
                if (attempt == MAX_ATTEMPTS) {
                    throw error;
                }
            }
        }
    }

    Object deserializeObject(byte[] bytes) {
        return kryo.readClassAndObject(new Input(bytes));
    }
}
