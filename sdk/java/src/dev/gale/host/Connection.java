package dev.gale.host;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;

/** The socket to the worker, which is this process's standard input. The worker always reads it. */
final class Connection {
    record Frame(int type, int target, byte[] payload) {}

    private final DataInputStream input =
            new DataInputStream(new BufferedInputStream(new FileInputStream(FileDescriptor.in), 1 << 16));
    private final OutputStream output = new FileOutputStream(FileDescriptor.in);

    /** Returns the next frame, or null if the worker has ended the run. */
    Frame readFrame() throws IOException {
        try {
            int size = Integer.reverseBytes(input.readInt());
            Frame frame = new Frame(input.readByte(), Integer.reverseBytes(input.readInt()), new byte[size]);
            input.readFully(frame.payload());
            return frame;
        } catch (EOFException end) {
            return null;
        }
    }

    /** Sends {@code frames} with one write, and clears it. */
    synchronized void sendFrames(Buffer frames) {
        try {
            output.write(frames.getBuffer(), 0, frames.position());
        } catch (IOException error) {
            // The worker is gone, and nothing that this process does can take effect.
            Runtime.getRuntime().halt(1);
        }
        frames.clear();
    }

    void sendText(int type, int target, String text) {
        Buffer frames = new Buffer();
        int start = frames.beginFrame(type, target);
        frames.writeBytes(text.getBytes(StandardCharsets.UTF_8));
        frames.endFrame(start);
        sendFrames(frames);
    }
}
