package dev.gale.host;

import java.util.List;

/** An element of an executor's inbox. */
sealed interface Message {
    /** A message whose answer the worker's task needs before it can pass a barrier. */
    sealed interface Request extends Message {
        Task task();
    }

    /** Tuples from the executor {@code sender} in this JVM. */
    record LocalTuples(int sender, List<HostTuple> tuples) implements Message {}

    /** The id of an executor in another JVM, followed by the tuples that it has encoded. */
    record RemoteTuples(byte[] payload) implements Message {}

    /** Rows from a component of another kind. */
    record InputRows(Task task, byte[] payload) implements Request {}

    /** Pairs for {@link TupleTrees#applyUpdates}. */
    record Acks(long[] updates) implements Message {}

    /** The request to process everything before this message, for a checkpoint or the end of the input. */
    record Sync(Task task, long epoch, boolean isFinal, boolean isPaused, long requestTime) implements Request {}

    record Committed(Task task, long epoch) implements Message {}

    record Shutdown() implements Message {}
}
