# Selects the bids of some auctions.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q2}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, price]}
  bolts:
    selected:
      inputs: [{from: bids}]
      filter: {where: auction % 123 == 0}
    output:
      inputs: [{from: selected}]
      print: {}
