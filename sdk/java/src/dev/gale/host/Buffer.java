package dev.gale.host;

import com.esotericsoftware.kryo.io.Output;

/** A growable byte buffer that can write frames and length-prefixed sections. */
final class Buffer extends Output {
    private static final int INITIAL_CAPACITY = 256;
    private static final int MAX_RETAINED_CAPACITY = 1 << 20;

    Buffer() {
        super(INITIAL_CAPACITY, -1);
    }

    /** Writes a placeholder for a length, and returns the argument for {@link #endSection}. */
    int beginSection() {
        writeInt(0);
        return position;
    }

    void endSection(int start) {
        overwriteInt(start - Integer.BYTES, position - start);
    }

    /** Writes a frame's header, and returns the argument for {@link #endFrame}. */
    int beginFrame(int type, int target) {
        writeInt(0);
        writeByte(type);
        writeInt(target);
        return position;
    }

    void endFrame(int start) {
        overwriteInt(start - Protocol.HEADER_SIZE, position - start);
    }

    /** Moves the content of {@code payload} into a frame. */
    void moveToFrame(int type, int target, Buffer payload) {
        int start = beginFrame(type, target);
        moveFrom(payload);
        endFrame(start);
    }

    void moveFrom(Buffer source) {
        writeBytes(source.buffer, 0, source.position);
        source.clear();
    }

    boolean isEmpty() {
        return position == 0;
    }

    void clear() {
        reset();
        if (capacity > MAX_RETAINED_CAPACITY) {
            setBuffer(new byte[INITIAL_CAPACITY], -1);
        }
    }

    private void overwriteInt(int offset, int value) {
        int end = position;
        position = offset;
        writeInt(value);
        position = end;
    }
}
