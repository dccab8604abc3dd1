package dev.gale.host;

import com.esotericsoftware.kryo.KryoException;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;

/** Checks that each mutation of a row is either decoded or rejected. Prints how many were of each sort. */
public final class RowsFuzzer {
    private RowsFuzzer() {}

    public static void main(String[] arguments) {
        List<Object> values = Arrays.asList(null, true, -1L, 1.5, "é".repeat(70), "", new BigDecimal("1.50"),
                Instant.ofEpochSecond(-1, 1000), Duration.ofMillis(-3), List.of(Map.of("a", List.of(1L))));
        Buffer sample = new Buffer();
        Rows.writeTimedRow(sample, 7, values);
        if (!Rows.readRow(sample.toBytes()).equals(new Rows.Row(7, values))) {
            throw new AssertionError("the row has changed in a round trip");
        }
        Random random = new Random(1);
        int decodedCount = 0;
        int rejectedCount = 0;
        for (int round = 0; round < 20_000; round++) {
            byte[] bytes = sample.toBytes();
            for (int change = random.nextInt(4); change >= 0; change--) {
                bytes[random.nextInt(bytes.length)] = (byte) random.nextInt(random.nextBoolean() ? 14 : 256);
            }
            try {
                Rows.readRow(bytes);
                decodedCount++;
            } catch (IllegalArgumentException | KryoException error) {
                rejectedCount++;
            }
        }
        System.out.println(decodedCount + " " + rejectedCount);
    }
}
