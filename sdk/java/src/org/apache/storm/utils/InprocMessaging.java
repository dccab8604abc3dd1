package org.apache.storm.utils;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;

/**
 * Replaces the queues through which a main method feeds Storm's {@code FeederSpout}. In a local run the
 * spout is in another JVM, so each queue is a directory, and each message a file that its reader deletes.
 */
public final class InprocMessaging {
    /** The system property that names the parent of the queues, in both JVMs. */
    public static final String DIRECTORY_PROPERTY = "gale.queues";

    private static final long POLL_INTERVAL_MILLIS = 10;
    private static final AtomicInteger LAST_PORT = new AtomicInteger();
    private static final AtomicLong LAST_SEQUENCE = new AtomicLong();

    private InprocMessaging() {}

    public static int acquireNewPort() {
        return LAST_PORT.incrementAndGet();
    }

    public static void sendMessage(int port, Object message) {
        sendMessageNoWait(port, message);
    }

    public static void sendMessageNoWait(int port, Object message) {
        try {
            Path queue = createQueue(port);
            Path partial = Files.write(Files.createTempFile(queue.getParent(), null, null), Utils.javaSerialize(message));
            String name = String.format("%019d", LAST_SEQUENCE.incrementAndGet());
            Files.move(partial, queue.resolve(name), StandardCopyOption.ATOMIC_MOVE);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Returns at once, because a queue keeps its messages until there is a reader. */
    public static void waitForReader(int port) {}

    /** Returns the oldest message, or null if there is none or another task has taken it first. */
    public static Object pollMessage(int port) {
        try (Stream<Path> files = Files.list(createQueue(port))) {
            Path oldest = files.min(Path::compareTo).orElse(null);
            if (oldest == null) {
                return null;
            }
            byte[] content = Files.readAllBytes(oldest);
            Files.delete(oldest);
            return Utils.javaDeserialize(content, Object.class);
        } catch (NoSuchFileException error) {
            return null;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static Object takeMessage(int port) throws InterruptedException {
        Object message;
        while ((message = pollMessage(port)) == null) {
            Thread.sleep(POLL_INTERVAL_MILLIS);
        }
        return message;
    }

    private static Path createQueue(int port) throws IOException {
        return Files.createDirectories(Path.of(System.getProperty(DIRECTORY_PROPERTY), Integer.toString(port)));
    }
}
