apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: q2
spec:
  spouts:
    bids:
      file: {path: input}
      decode: {format: json, fields: [auction, price]}
  bolts:
    chosen:
      inputs: [{from: bids}]
      filter: {where: auction % 123 == 0}
    # The result that is compared with Flink's.
    digest:
      inputs: [{from: chosen}]
      aggregate: {compute: {count: "count()", sum: "sum(price)"}}
    show:
      inputs: [{from: digest}]
      print: {}
