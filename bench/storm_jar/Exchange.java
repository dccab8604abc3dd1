import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Map;
import org.apache.storm.shade.net.minidev.json.JSONValue;

/** The directory of JSON files through which the topology and bench/storm_jar.py communicate. */
record Exchange(Path directory) {
    Exchange(Map<String, Object> config) {
        this(Path.of((String) config.get("bench.directory")));
    }

    /** Returns the content of a file, or null if it does not exist. */
    Object read(String name) {
        try {
            return Files.exists(directory.resolve(name)) ? JSONValue.parse(Files.readString(directory.resolve(name))) : null;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    void write(String name, Object content) {
        try {
            Path partial = Files.writeString(directory.resolve("." + name), JSONValue.toJSONString(content));
            Files.move(partial, directory.resolve(name), StandardCopyOption.ATOMIC_MOVE);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
