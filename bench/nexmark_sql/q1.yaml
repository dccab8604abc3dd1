# Converts prices from dollars to euros.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q1}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime, extra]}
  bolts:
    euros:
      inputs: [{from: bids}]
      map: {set: {price: 0.908 * price}}
    output:
      inputs: [{from: euros}]
      print: {}
