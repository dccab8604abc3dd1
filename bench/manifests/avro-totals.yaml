apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: avro-totals
spec:
  spouts:
    orders:
      file: {path: input}
      decode: {format: avro, registry: "http://registry:8081", fields: [product, cents]}
  bolts:
    totals:
      inputs: [{from: orders}]
      aggregate: {by: [product], compute: {cents: "sum(cents)"}, every: 500ms}
    show:
      inputs: [{from: totals}]
      print: {}
