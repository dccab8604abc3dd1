apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: q1
spec:
  spouts:
    bids:
      file: {path: input}
      decode: {format: json, fields: [auction, bidder, price, channel, url, dateTime, extra]}
  bolts:
    euros:
      inputs: [{from: bids}]
      map: {set: {price: int(price) * 908 / 1000}}
    # The result that is compared with Flink's.
    digest:
      inputs: [{from: euros}]
      aggregate: {compute: {count: "count()", sum: "sum(price)"}}
    show:
      inputs: [{from: digest}]
      print: {}
