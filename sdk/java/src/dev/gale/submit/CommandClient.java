package dev.gale.submit;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.util.HashMap;
import java.util.Map;
import org.apache.storm.shade.net.minidev.json.JSONValue;

/**
 * Sends requests to the {@code gale} command that has started this JVM; see cli/src/storm/request.rs.
 * Each request has its own connection, so threads do not wait for each other's replies.
 */
final class CommandClient {
    private CommandClient() {}

    /** The command has answered a request with an error. */
    static final class RequestException extends RuntimeException {
        RequestException(String message) {
            super(message);
        }
    }

    /** Returns the result of the request. */
    static Object send(String method, Map<String, ?> parameters) {
        Map<String, Object> request = new HashMap<>(parameters);
        request.put("method", method);
        try (SocketChannel socket = SocketChannel.open(UnixDomainSocketAddress.of(System.getProperty("gale.socket")))) {
            Writer writer = Channels.newWriter(socket, UTF_8);
            writer.write(JSONValue.toJSONString(request) + "\n");
            writer.flush();
            String line = new BufferedReader(Channels.newReader(socket, UTF_8)).readLine();
            if (line == null) {
                throw new IOException("the gale command has exited");
            }
            Map<?, ?> reply = (Map<?, ?>) JSONValue.parse(line);
            if (reply.get("error") instanceof String message) {
                throw new RequestException(message);
            }
            return reply.get("result");
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
