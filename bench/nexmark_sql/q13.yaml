# Adds a label from a side table to each bid.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q13}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
    labels:
      file: {path: labels}
      decode: {format: json, fields: [id, label, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
  bolts:
    keyed:
      inputs: [{from: bids}]
      map: {set: {label_id: auction % 10000}}
    pairs:
      inputs:
        - {from: keyed, as: bid, key: [label_id]}
        - {from: labels, as: side, key: [id]}
      join: {asOf: side}
    rows:
      inputs: [{from: pairs}]
      map:
        keep: []
        set:
          auction: bid.auction
          bidder: bid.bidder
          price: bid.price
          dateTime: bid.dateTime
          label: side.label
    output:
      inputs: [{from: rows}]
      print: {}
