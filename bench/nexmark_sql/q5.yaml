# Finds the auction with the most bids in each sliding window.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q5}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
  bolts:
    counts:
      inputs: [{from: bids}]
      aggregate: {by: [auction], window: {length: 10s, slide: 2s}, compute: {bid_count: "count()"}}
    best:
      inputs: [{from: counts}]
      top: {limit: 1, orderBy: bid_count}
    merged:
      inputs: [{from: best}]
      mergeTop: {}
    output:
      inputs: [{from: merged}]
      print: {}
