# Page views and unique visitors for each URL and ten minutes, from Kafka into HBase. A record is
#
#   {"ip": "10.10.10.1", "timestamp": "20170822132730", "url": "http://example.com/a"}
#
# and counts when it is read. pv-uv-event-time.yaml goes by its timestamp instead.
# Make the table in the HBase shell: create 'page_views', 'stats'
# With `gale run`, set KAFKA_BROKERS and HBASE_ADDRESS in the environment.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: pv-uv
spec:
  workers:
    replicas: 2
    env:
      - {name: KAFKA_BROKERS, value: "kafka:9092"}
      - {name: HBASE_ADDRESS, value: "hbase-thrift:9090"}
  spouts:
    logs:
      kafka: {brokers: "$(KAFKA_BROKERS)", topics: [access-logs]}
  bolts:
    parse:
      inputs: [{from: logs}]
      parse: {field: line, format: json, fields: [ip, url]}
    compute:
      inputs: [{from: parse}]
      aggregate:
        by: [url]
        window: {length: 10m}
        compute: {pv: "count()", uv: "countDistinct(ip)"}
    store:
      inputs: [{from: compute}]
      hbase:
        url: "thrift://$(HBASE_ADDRESS)"
        table: page_views
        rowKey: "url + '_' + formatTime(window_start, '%Y%m%d%H%M', 'Asia/Shanghai')"
        columns: {"stats:pv": pv, "stats:uv": uv}
