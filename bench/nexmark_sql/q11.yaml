# Counts the bids in each session of a bidder.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q11}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [bidder, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
  bolts:
    sessions:
      inputs: [{from: bids}]
      aggregate: {by: [bidder], window: {gap: 10s}, compute: {bid_count: "count()"}}
    output:
      inputs: [{from: sessions}]
      print: {}
