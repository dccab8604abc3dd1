package dev.gale.submit;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Map;

/** The entry point of {@code gale jar} and {@code gale local}. Its arguments are a class and those of its main. */
public final class Launcher {
    private Launcher() {}

    public static void main(String[] args) throws Throwable {
        try {
            Class.forName("org.apache.storm.StormSubmitter");
        } catch (ClassNotFoundException | LinkageError error) {
            exit("cannot load storm-client (" + error + "); set STORM_HOME, or list its jars in --jars");
        }
        Method main = findMain(args[0]);
        boolean isLocal = Boolean.getBoolean("gale.local");
        NimbusAdapter.install(isLocal);
        try {
            main.invoke(null, (Object) Arrays.copyOfRange(args, 1, args.length));
        } catch (InvocationTargetException error) {
            if (!isFailedRequest(error)) {
                error.getCause().printStackTrace();
            }
            // Threads that main has started must not keep the command running.
            System.exit(1);
        }
        if (isLocal) {
            CommandClient.send("waitForTtl", Map.of());
            System.exit(0);
        }
    }

    /** Returns whether a cause of {@code error} is a failed request, which the command itself reports. */
    private static boolean isFailedRequest(Throwable error) {
        return error != null && (error instanceof CommandClient.RequestException || isFailedRequest(error.getCause()));
    }

    private static Method findMain(String className) {
        try {
            Class<?> type = Class.forName(className, false, Launcher.class.getClassLoader());
            Method main = type.getMethod("main", String[].class);
            // The class itself need not be public.
            main.setAccessible(true);
            return main;
        } catch (ClassNotFoundException error) {
            return exit("the class " + className + " is not in the jar or in --jars");
        } catch (NoSuchMethodException error) {
            return exit("the class " + className + " has no method `public static void main(String[])`");
        }
    }

    private static <T> T exit(String message) {
        System.err.println("error: " + message);
        System.exit(2);
        throw new AssertionError("System.exit has returned");
    }
}
