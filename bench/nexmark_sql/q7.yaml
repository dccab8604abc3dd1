# Finds the highest bid of each window.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q7}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime, extra]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
  bolts:
    highest:
      inputs: [{from: bids}]
      aggregate:
        by: []
        window: {length: 10s}
        compute:
          price: max(price)
          auction: maxBy(auction, price)
          bidder: maxBy(bidder, price)
          dateTime: maxBy(dateTime, price)
          extra: maxBy(extra, price)
    output:
      inputs: [{from: highest}]
      print: {}
