# Archives orders as Parquet files, with a directory for each day.
# To write to an object store, put a URL such as `s3://BUCKET/orders` in `path`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: json-to-parquet
spec:
  spouts:
    orders:
      generate:
        count: 3
        records:
          - '{"id": 1, "time": "2026-03-01T09:30:00Z", "total": "12.50", "items": ["tea"]}'
          - '{"id": 2, "time": "2026-03-01T17:05:00Z", "total": "8", "items": ["milk", "bread"]}'
          - '{"id": 3, "time": "2026-03-02T08:00:00Z", "total": "0.99", "items": []}'
      decode: {format: json, fields: [id, time, total, items]}
  bolts:
    archive:
      inputs: [{from: orders}]
      file:
        path: orders
        format: parquet
        partitionBy: {day: "time.substring(0, 10)"}
        types: {time: timestamp, total: "decimal(12,2)"}
        roll: {size: 128Mi, age: 10m}
