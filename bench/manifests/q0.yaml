apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: q0
spec:
  spouts:
    bids:
      file: {path: input}
      decode: {format: json, fields: [auction, bidder, price, channel, url, dateTime, extra]}
  bolts:
    # The result that is compared with Flink's.
    digest:
      inputs: [{from: bids}]
      aggregate: {compute: {count: "count()", sum: "sum(price)"}}
    show:
      inputs: [{from: digest}]
      print: {}
