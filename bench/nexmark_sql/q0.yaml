# Passes each bid through.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q0}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime, extra]}
  bolts:
    output:
      inputs: [{from: bids}]
      print: {}
