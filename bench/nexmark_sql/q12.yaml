# Counts each bidder's bids in windows of processing time.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q12}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [bidder]}
  bolts:
    counts:
      inputs: [{from: bids}]
      aggregate: {by: [bidder], window: {length: 10s}, compute: {bid_count: "count()"}}
    output:
      inputs: [{from: counts}]
      print: {}
