# Keeps each bidder's last bid in each auction.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q18}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, url, dateTime, extra]}
  bolts:
    latest:
      inputs: [{from: bids}]
      top: {by: [bidder, auction], limit: 1, orderBy: dateTime}
    output:
      inputs: [{from: latest}]
      print: {}
