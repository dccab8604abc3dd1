package dev.gale.host;

import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.io.Input;
import java.util.ArrayList;
import java.util.List;
import org.apache.storm.serialization.SerializationFactory;

/** Encodes the tuples that go to another JVM. An instance is not thread-safe. */
final class TupleCodec {
    // The most frequent types avoid Kryo's class lookup.
    private static final int STRING = 0;
    private static final int LONG = 1;
    private static final int INTEGER = 2;
    private static final int OTHER = 3;

    private final Worker worker;
    private Kryo kryo;

    TupleCodec(Worker worker) {
        this.worker = worker;
    }

    private Kryo getKryo() {
        if (kryo == null) {
            kryo = SerializationFactory.getKryo(worker.contexts.config);
        }
        return kryo;
    }

    /** Appends one tuple, or else throws and leaves {@code out} unchanged. */
    void writeTuple(Buffer out, Plan.Stream stream, int sourceTask, int targetTask, List<Object> values,
            long[] anchors, long time) {
        int start = out.position();
        out.writeVarInt(stream.number(), true);
        out.writeVarInt(sourceTask, true);
        out.writeVarInt(targetTask, true);
        out.writeVarLong(time - Rows.NO_TIME, true);
        out.writeVarInt(anchors.length, true);
        out.writeLongs(anchors, 0, anchors.length);
        out.writeVarInt(values.size(), true);
        try {
            for (Object value : values) {
                writeValue(out, value);
            }
        } catch (RuntimeException error) {
            out.setPosition(start);
            throw error;
        }
    }

    private void writeValue(Buffer out, Object value) {
        if (value instanceof String text) {
            out.writeByte(STRING);
            out.writeString(text);
        } else if (value instanceof Long number) {
            out.writeByte(LONG);
            out.writeVarLong(number, false);
        } else if (value instanceof Integer number) {
            out.writeByte(INTEGER);
            out.writeVarInt(number, false);
        } else {
            out.writeByte(OTHER);
            getKryo().writeClassAndObject(out, value);
        }
    }

    HostTuple readTuple(Input in) {
        Plan.Stream stream = worker.plan.streams.get(in.readVarInt(true));
        int sourceTask = in.readVarInt(true);
        int targetTask = in.readVarInt(true);
        long time = in.readVarLong(true) + Rows.NO_TIME;
        long[] anchors = in.readLongs(in.readVarInt(true));
        int valueCount = in.readVarInt(true);
        List<Object> values = new ArrayList<>(valueCount);
        for (int index = 0; index < valueCount; index++) {
            values.add(readValue(in));
        }
        return new HostTuple(worker.contexts.workerContext, stream, sourceTask, targetTask, values, anchors, time);
    }

    private Object readValue(Input in) {
        return switch (in.readByte()) {
            case STRING -> in.readString();
            case LONG -> Long.valueOf(in.readVarLong(false));
            case INTEGER -> Integer.valueOf(in.readVarInt(false));
            default -> getKryo().readClassAndObject(in);
        };
    }
}
