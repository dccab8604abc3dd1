package dev.gale.host;

import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.KryoException;
import com.esotericsoftware.kryo.Serializer;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import java.util.ArrayList;
import java.util.List;
import org.apache.storm.tuple.Tuple;

/**
 * Stores a tuple in a state of any provider, as persistent windows do. A restored tuple belongs to no tree.
 *
 * <p>Storm's own serializer identifies the source by its task id, which changes with the task counts.
 */
public final class StoredTupleSerializer extends Serializer<Tuple> {
    /** Kryo creates instances without arguments, and a JVM has one worker. */
    static volatile Worker worker;

    @Override
    public void write(Kryo kryo, Output out, Tuple tuple) {
        out.writeString(tuple.getSourceComponent());
        out.writeString(tuple.getSourceStreamId());
        out.writeInt(tuple.getSourceTask());
        kryo.writeObject(out, new ArrayList<>(tuple.getValues()));
    }

    @Override
    @SuppressWarnings("unchecked")
    public Tuple read(Kryo kryo, Input in, Class<? extends Tuple> type) {
        Plan.Stream stream = findStream(in.readString(), in.readString());
        int task = in.readInt();
        List<Object> values = kryo.readObject(in, ArrayList.class);
        return new HostTuple(worker.contexts.workerContext, stream, task, 0, values, HostTuple.UNANCHORED, Rows.NO_TIME);
    }

    private static Plan.Stream findStream(String component, String id) {
        for (Plan.Stream stream : worker.plan.streams) {
            if (stream.componentId().equals(component) && stream.id().equals(id)) {
                return stream;
            }
        }
        throw new KryoException("the state has a tuple of the stream `" + id + "` of `" + component
                + "`, which is not in the topology; restore that stream, or raise `stateVersion` to discard the state");
    }
}
