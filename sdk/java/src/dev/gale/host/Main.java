package dev.gale.host;

import java.io.InputStream;
import java.nio.charset.StandardCharsets;

/** The entry point of the JVM that a worker starts. {@code docs/java-host.md} describes the design. */
public final class Main {
    private Main() {}

    /** Runs the tasks that the worker describes on standard input. */
    public static void main(String[] arguments) {
        Connection connection = new Connection();
        // The worker logs standard error, and standard input is its socket.
        System.setOut(System.err);
        System.setIn(InputStream.nullInputStream());
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> exitWithError(connection, 0, error));
        try {
            Connection.Frame init = connection.readFrame();
            if (init != null && init.type() == Protocol.INIT) {
                new Worker(connection, new Plan(new String(init.payload(), StandardCharsets.UTF_8))).runTasks();
            }
        } catch (Throwable error) {
            exitWithError(connection, 0, error);
        }
        System.exit(0);
    }

    /** Reports {@code error} for the task with the id {@code task}, or for none if that is 0, and never returns. */
    static void exitWithError(Connection connection, int task, Throwable error) {
        try {
            connection.sendText(Protocol.FATAL, task, Failures.describeError(error));
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }
}
