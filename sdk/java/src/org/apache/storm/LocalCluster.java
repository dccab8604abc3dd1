package org.apache.storm;

import dev.gale.submit.NimbusAdapter;
import java.util.List;
import java.util.Map;
import org.apache.storm.cluster.IStormClusterState;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.Credentials;
import org.apache.storm.generated.GetInfoOptions;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.thrift.TException;

/** Replaces the class of this name in storm-server, and runs its topologies as {@code gale local} does. */
@SuppressWarnings("try") // Storm's interfaces declare `close() throws Exception`.
public class LocalCluster implements ILocalCluster {
    private final Nimbus.Iface nimbus = NimbusAdapter.install(true);

    /** A submitted topology, which is killed when it is closed. */
    public class LocalTopology extends StormTopology implements ILocalTopology {
        private final String name;

        LocalTopology(String name, StormTopology topology) {
            super(topology);
            this.name = name;
        }

        @Override
        public void close() throws TException {
            killTopology(name);
        }
    }

    @Override
    public LocalTopology submitTopology(String name, Map<String, Object> config, StormTopology topology) throws TException {
        return submitTopologyWithOpts(name, config, topology, null);
    }

    @Override
    public LocalTopology submitTopologyWithOpts(
            String name, Map<String, Object> config, StormTopology topology, SubmitOptions options) throws TException {
        nimbus.submitTopologyWithOpts(name, null, JSONValue.toJSONString(config), topology, options);
        return new LocalTopology(name, topology);
    }

    @Override
    public void close() throws TException {
        for (TopologySummary topology : getTopologySummaries()) {
            killTopology(topology.get_name());
        }
        NimbusAdapter.install(Boolean.getBoolean("gale.local"));
    }

    @Override
    @Deprecated
    public void shutdown() {
        try {
            close();
        } catch (TException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    public void killTopology(String name) throws TException {
        nimbus.killTopology(name);
    }

    @Override
    public void killTopologyWithOpts(String name, KillOptions options) throws TException {
        nimbus.killTopologyWithOpts(name, options);
    }

    @Override
    public void activate(String name) throws TException {
        nimbus.activate(name);
    }

    @Override
    public void deactivate(String name) throws TException {
        nimbus.deactivate(name);
    }

    @Override
    public void rebalance(String name, RebalanceOptions options) throws TException {
        nimbus.rebalance(name, options);
    }

    @Override
    public void uploadNewCredentials(String name, Credentials credentials) throws TException {
        nimbus.uploadNewCredentials(name, credentials);
    }

    @Override
    public String getTopologyConf(String id) throws TException {
        return nimbus.getTopologyConf(id);
    }

    @Override
    public StormTopology getTopology(String id) throws TException {
        return nimbus.getTopology(id);
    }

    @Override
    public ClusterSummary getClusterInfo() throws TException {
        return nimbus.getClusterInfo();
    }

    @Override
    public List<TopologySummary> getTopologySummaries() throws TException {
        return nimbus.getTopologySummaries();
    }

    @Override
    public TopologySummary getTopologySummaryByName(String name) throws TException {
        return nimbus.getTopologySummaryByName(name);
    }

    @Override
    public TopologySummary getTopologySummary(String id) throws TException {
        return nimbus.getTopologySummary(id);
    }

    @Override
    public TopologyInfo getTopologyInfo(String id) throws TException {
        return nimbus.getTopologyInfo(id);
    }

    @Override
    public TopologyInfo getTopologyInfoByName(String name) throws TException {
        return nimbus.getTopologyInfoByName(name);
    }

    @Override
    public TopologyInfo getTopologyInfoWithOpts(String id, GetInfoOptions options) throws TException {
        return nimbus.getTopologyInfoWithOpts(id, options);
    }

    @Override
    public TopologyInfo getTopologyInfoByNameWithOpts(String name, GetInfoOptions options) throws TException {
        return nimbus.getTopologyInfoByNameWithOpts(name, options);
    }

    @Override
    public IStormClusterState getClusterState() {
        throw new UnsupportedOperationException("Gale does not support LocalCluster.getClusterState");
    }

    @Override
    public void advanceClusterTime(int seconds) {
        throw new UnsupportedOperationException("Gale does not support simulated time");
    }

    @Override
    public void advanceClusterTime(int seconds, int steps) {
        advanceClusterTime(seconds);
    }

    @Override
    public String getTrackedId() {
        return null;
    }
}
