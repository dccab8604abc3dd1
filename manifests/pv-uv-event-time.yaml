# As pv-uv.yaml, but each record counts at its own timestamp, so a backlog gives the same table.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: pv-uv-event-time
spec:
  workers:
    replicas: 2
    env:
      - {name: KAFKA_BROKERS, value: "kafka:9092"}
      - {name: HBASE_ADDRESS, value: "hbase-thrift:9090"}
  spouts:
    logs:
      kafka: {brokers: "$(KAFKA_BROKERS)", topics: [access-logs]}
      decode: {format: json, fields: [ip, timestamp, url]}
      eventTime: {field: timestamp, format: "%Y%m%d%H%M%S", timeZone: Asia/Shanghai, lag: 30s}
  bolts:
    compute:
      inputs: [{from: logs}]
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
