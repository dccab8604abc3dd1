package dev.gale.host;

import java.io.PrintWriter;
import java.io.StringWriter;

/** Describes exceptions for the worker. */
final class Failures {
    private static final int MAX_CAUSE_DEPTH = 20;

    private Failures() {}

    /** Returns one line for the status, with the root cause and its location, followed by the stack trace. */
    static String describeError(Throwable error) {
        Throwable cause = error;
        for (int depth = 0; depth < MAX_CAUSE_DEPTH && cause.getCause() != null; depth++) {
            cause = cause.getCause();
        }
        String summary = cause.toString().lines().findFirst().orElse("");
        for (StackTraceElement frame : cause.getStackTrace()) {
            // The JDK's frames have a module name.
            if (frame.getModuleName() == null && !frame.getClassName().startsWith("dev.gale.host.")) {
                summary += " at " + frame;
                break;
            }
        }
        StringWriter text = new StringWriter().append(summary).append('\n');
        error.printStackTrace(new PrintWriter(text));
        return text.toString();
    }
}
