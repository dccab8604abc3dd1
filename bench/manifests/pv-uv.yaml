apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: pv-uv
spec:
  spouts:
    visits:
      file: {path: input}
      decode: {format: json, fields: [ip, timestamp, url]}
      eventTime: {field: timestamp, format: "%Y%m%d%H%M%S", lag: 1s}
  bolts:
    compute:
      inputs: [{from: visits}]
      aggregate:
        by: [url]
        window: {length: 10m}
        compute: {pv: "count()", uv: "countDistinct(ip)"}
    show:
      inputs: [{from: compute}]
      print: {}
