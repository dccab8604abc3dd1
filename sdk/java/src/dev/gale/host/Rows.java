package dev.gale.host;

import com.esotericsoftware.kryo.io.Input;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Date;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** Converts between Java objects and Gale's rows, whose format {@code tuple/src/encoding.rs} defines. */
final class Rows {
    /** The time of a row that has none. */
    static final long NO_TIME = Long.MIN_VALUE;

    private static final int NULL = 0;
    private static final int FALSE = 1;
    private static final int TRUE = 2;
    private static final int INT = 3;
    private static final int UINT = 4;
    private static final int DOUBLE = 5;
    private static final int TIME = 6;
    private static final int DURATION = 7;
    private static final int TEXT = 8;
    private static final int BYTES = 9;
    private static final int LIST = 10;
    private static final int MAP = 11;
    private static final int ROW_TIME = 12;
    private static final int DECIMAL = 13;
    private static final int SHORT_TEXT = 0x80;

    private static final int MAX_DEPTH = 100;
    private static final int MAX_DECIMAL_DIGITS = 400;

    record Row(long time, List<Object> values) {
        long getLong(int index) {
            return (Long) values.get(index);
        }
    }

    private Rows() {}

    static void writeRow(Buffer out, Object... values) {
        writeTimedRow(out, NO_TIME, Arrays.asList(values));
    }

    /** Appends one row, or else throws and leaves {@code out} unchanged. */
    static void writeTimedRow(Buffer out, long time, List<Object> values) {
        int start = out.beginSection();
        try {
            if (time != NO_TIME) {
                writeWord(out, ROW_TIME, time);
            }
            for (Object value : values) {
                writeValue(out, value, 0);
            }
        } catch (RuntimeException error) {
            out.setPosition(start - Integer.BYTES);
            throw error;
        }
        out.endSection(start);
    }

    private static void writeValue(Buffer out, Object value, int depth) {
        if (value instanceof String text) {
            writeText(out, text);
        } else if (value instanceof Long || value instanceof Integer || value instanceof Short || value instanceof Byte) {
            writeWord(out, INT, ((Number) value).longValue());
        } else if (value == null) {
            out.writeByte(NULL);
        } else if (value instanceof Boolean flag) {
            out.writeByte(flag ? TRUE : FALSE);
        } else if (value instanceof Double number) {
            writeWord(out, DOUBLE, Double.doubleToLongBits(number));
        } else if (value instanceof Float number) {
            // Widening would turn 0.1f into 0.10000000149011612.
            writeValue(out, Double.valueOf(number.toString()), depth);
        } else if (value instanceof byte[] bytes) {
            writeBytes(out, BYTES, bytes);
        } else if (value instanceof BigInteger number) {
            writeValue(out, number.bitLength() < Long.SIZE ? (Object) number.longValue() : new BigDecimal(number), depth);
        } else if (value instanceof BigDecimal number) {
            writeDecimal(out, number);
        } else if (value instanceof Instant time) {
            writeWord(out, TIME, toMicros(time.getEpochSecond(), time.getNano()));
        } else if (value instanceof Date date) {
            writeValue(out, Instant.ofEpochMilli(date.getTime()), depth);
        } else if (value instanceof Duration duration) {
            writeWord(out, DURATION, toMicros(duration.getSeconds(), duration.getNano()));
        } else if (value instanceof Enum<?> constant) {
            writeText(out, constant.name());
        } else if (value instanceof CharSequence || value instanceof Character || value instanceof UUID) {
            writeText(out, value.toString());
        } else {
            writeContainer(out, value, depth + 1);
        }
    }

    private static void writeContainer(Buffer out, Object container, int depth) {
        if (depth > MAX_DEPTH) {
            throw new IllegalArgumentException("a value is nested more than " + MAX_DEPTH + " levels deep");
        }
        out.writeByte(container instanceof Map ? MAP : LIST);
        int start = out.beginSection();
        if (container instanceof Map<?, ?> map) {
            map.forEach((key, value) -> {
                writeValue(out, key, depth);
                writeValue(out, value, depth);
            });
        } else if (container instanceof Collection<?> items) {
            items.forEach(item -> writeValue(out, item, depth));
        } else if (container.getClass().isArray()) {
            for (int index = 0; index < java.lang.reflect.Array.getLength(container); index++) {
                writeValue(out, java.lang.reflect.Array.get(container, index), depth);
            }
        } else {
            throw new IllegalArgumentException("a value of " + container.getClass()
                    + " can be sent only to `java` bolts; emit strings, numbers, lists and maps to other kinds");
        }
        out.endSection(start);
    }

    private static long toMicros(long seconds, int nanos) {
        return Math.addExact(Math.multiplyExact(seconds, 1_000_000), nanos / 1000);
    }

    private static void writeDecimal(Buffer out, BigDecimal number) {
        if (number.scale() > MAX_DECIMAL_DIGITS || (long) number.precision() - number.scale() > MAX_DECIMAL_DIGITS) {
            throw new IllegalArgumentException(
                    "a decimal has over " + MAX_DECIMAL_DIGITS + " digits before or after its point");
        }
        String text = number.setScale(Math.max(number.scale(), 0)).toPlainString();
        writeBytes(out, DECIMAL, text.getBytes(StandardCharsets.US_ASCII));
    }

    private static void writeWord(Buffer out, int tag, long word) {
        out.writeByte(tag);
        out.writeLong(word);
    }

    private static void writeText(Buffer out, String text) {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        if (bytes.length < SHORT_TEXT) {
            out.writeByte(SHORT_TEXT + bytes.length);
            out.writeBytes(bytes);
        } else {
            writeBytes(out, TEXT, bytes);
        }
    }

    private static void writeBytes(Buffer out, int tag, byte[] bytes) {
        out.writeByte(tag);
        out.writeInt(bytes.length);
        out.writeBytes(bytes);
    }

    static Row readRow(byte[] payload) {
        return readRow(new Input(payload));
    }

    /** Reads the next row of {@code in}, which must be backed by an array. */
    static Row readRow(Input in) {
        int end = readEnd(in);
        long time = NO_TIME;
        if (in.position() < end && in.getBuffer()[in.position()] == ROW_TIME) {
            in.skip(1);
            time = in.readLong();
        }
        return new Row(time, readValues(in, end));
    }

    private static int readEnd(Input in) {
        int length = in.readInt();
        if (length < 0 || length > in.limit() - in.position()) {
            throw new IllegalArgumentException("a row has the invalid length " + length);
        }
        return in.position() + length;
    }

    private static List<Object> readValues(Input in, int end) {
        List<Object> values = new ArrayList<>(4);
        while (in.position() < end) {
            values.add(readValue(in));
        }
        return values;
    }

    private static Object readValue(Input in) {
        int tag = in.readByteUnsigned();
        if (tag >= SHORT_TEXT) {
            return new String(in.readBytes(tag - SHORT_TEXT), StandardCharsets.UTF_8);
        }
        return switch (tag) {
            case NULL -> null;
            case FALSE, TRUE -> tag == TRUE;
            case INT -> in.readLong();
            case UINT -> toUnsigned(in.readLong());
            case DOUBLE -> Double.longBitsToDouble(in.readLong());
            case TIME -> Instant.EPOCH.plus(in.readLong(), ChronoUnit.MICROS);
            case DURATION -> Duration.of(in.readLong(), ChronoUnit.MICROS);
            case TEXT -> new String(readBytes(in), StandardCharsets.UTF_8);
            case BYTES -> readBytes(in);
            case DECIMAL -> new BigDecimal(new String(readBytes(in), StandardCharsets.US_ASCII));
            case LIST -> readValues(in, readEnd(in));
            case MAP -> readMap(in, readEnd(in));
            default -> throw new IllegalArgumentException("a row has the unknown tag " + tag);
        };
    }

    private static Object toUnsigned(long bits) {
        return bits >= 0 ? (Object) bits : new BigInteger(Long.toUnsignedString(bits));
    }

    private static byte[] readBytes(Input in) {
        int end = readEnd(in);
        return in.readBytes(end - in.position());
    }

    private static Map<Object, Object> readMap(Input in, int end) {
        Map<Object, Object> map = new LinkedHashMap<>();
        while (in.position() < end) {
            map.put(readValue(in), readValue(in));
        }
        return map;
    }
}
