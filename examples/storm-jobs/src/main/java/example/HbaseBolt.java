package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.hadoop.hbase.thrift2.generated.TColumnValue;
import org.apache.hadoop.hbase.thrift2.generated.THBaseService;
import org.apache.hadoop.hbase.thrift2.generated.TPut;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.ReportedFailedException;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Tuple;
import org.apache.thrift.TConfiguration;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.transport.TSocket;

/** Puts {@code pv} and {@code uv} into the family {@code stats}, through HBase's Thrift2 gateway. */
final class HbaseBolt extends BaseBasicBolt {
    private static final int TIMEOUT_MILLIS = 30_000;

    private final String host;
    private final int port;
    private final String table;
    private transient TSocket socket;

    HbaseBolt(String host, int port, String table) {
        this.host = host;
        this.port = port;
        this.table = table;
    }

    @Override
    public void execute(Tuple tuple, BasicOutputCollector collector) {
        ByteBuffer row = encodeText(tuple.getStringByField("row"));
        TPut put = new TPut(row, List.of(buildCell(tuple, "pv"), buildCell(tuple, "uv")));
        try {
            if (socket == null) {
                socket = new TSocket(new TConfiguration(), host, port, TIMEOUT_MILLIS);
                socket.open();
            }
            new THBaseService.Client(new TBinaryProtocol(socket)).put(encodeText(table), put);
        } catch (TException error) {
            cleanup();
            throw new ReportedFailedException(error);
        }
    }

    private static TColumnValue buildCell(Tuple tuple, String field) {
        ByteBuffer value = ByteBuffer.allocate(Long.BYTES).putLong(0, tuple.getLongByField(field));
        return new TColumnValue(encodeText("stats"), encodeText(field), value);
    }

    private static ByteBuffer encodeText(String text) {
        return ByteBuffer.wrap(text.getBytes(UTF_8));
    }

    @Override
    public void cleanup() {
        if (socket != null) {
            socket.close();
            socket = null;
        }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
}
