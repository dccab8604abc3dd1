package dev.gale.host;

/** The types of frames. {@code worker/hosts/src/java/frame.rs} has the same constants. */
final class Protocol {
    static final int VERSION = 1;
    /** The size of the payload (4 bytes), the type (1) and the target (4), in little-endian order. */
    static final int HEADER_SIZE = 9;

    // From the worker to the JVM.
    static final int INIT = 1;
    static final int RESTORE = 2;
    static final int START = 3;
    static final int INPUT = 4;
    static final int SYNC = 5;
    static final int COMMITTED = 6;
    static final int OUTPUT_CREDIT = 7;

    // Between executors in different JVMs, inside a RELAY frame.
    static final int TUPLES = 16;
    static final int ACKS = 17;
    static final int CREDIT = 18;

    // From the JVM to the worker.
    static final int RELAY = 32;
    static final int OUTPUT = 33;
    static final int INPUT_CREDIT = 34;
    static final int OUTCOMES = 35;
    static final int STATE = 36;
    static final int SYNCED = 37;
    static final int CHECKPOINT_REQUEST = 38;
    static final int METRICS = 39;
    static final int ERROR = 40;
    static final int FATAL = 41;

    private Protocol() {}
}
