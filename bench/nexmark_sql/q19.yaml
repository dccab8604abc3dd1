# Ranks the 10 highest bids of each auction.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q19}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, url, dateTime, extra]}
  bolts:
    highest:
      inputs: [{from: bids}]
      top: {by: [auction], limit: 10, orderBy: price}
    output:
      inputs: [{from: highest}]
      print: {}
