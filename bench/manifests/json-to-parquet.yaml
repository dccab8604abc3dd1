apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: json-to-parquet
spec:
  spouts:
    events:
      file: {path: input}
      decode: {format: json, fields: [id, user, word, price, time, text]}
  bolts:
    write:
      inputs: [{from: events}]
      file: {path: parquet, format: parquet}
