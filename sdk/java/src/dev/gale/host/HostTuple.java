package dev.gale.host;

import com.esotericsoftware.kryo.DefaultSerializer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.task.GeneralTopologyContext;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.TupleImpl;

/** A tuple on its way to one task. It extends Storm's class because Storm's libraries cast to that. */
@DefaultSerializer(StoredTupleSerializer.class)
final class HostTuple extends TupleImpl {
    static final long[] UNANCHORED = {};
    private static final MessageId NO_MESSAGE_ID = MessageId.makeUnanchored();

    final int targetTask;
    /** For each tree that the tuple is in, the id of the root and then the tuple's id in that tree. */
    final long[] anchors;
    /** The event time, or {@link Rows#NO_TIME}. */
    final long time;
    private final Fields fields;

    HostTuple(GeneralTopologyContext context, Plan.Stream stream, int sourceTask, int targetTask,
            List<Object> values, long[] anchors, long time) {
        super(context, values, stream.componentId(), sourceTask, stream.id(), NO_MESSAGE_ID);
        this.fields = stream.fields();
        this.targetTask = targetTask;
        this.anchors = anchors;
        this.time = time;
    }

    @Override
    public Fields getFields() {
        return fields;
    }

    @Override
    public MessageId getMessageId() {
        Map<Long, Long> ids = new HashMap<>();
        for (int index = 0; index < anchors.length; index += 2) {
            ids.put(anchors[index], anchors[index + 1]);
        }
        return MessageId.makeId(ids);
    }
}
