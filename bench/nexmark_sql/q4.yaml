# Averages the winning prices of each category.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q4}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [id, category, dateTime, expires]}
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, price, dateTime]}
  bolts:
    pairs:
      inputs:
        - {from: auctions, as: auction, key: [id]}
        - {from: bids, as: bid, key: [auction]}
      join: {}
    valid:
      inputs: [{from: pairs}]
      filter: {where: bid.dateTime >= auction.dateTime && bid.dateTime <= auction.expires}
    rows:
      inputs: [{from: valid}]
      map: {keep: [], set: {id: auction.id, category: auction.category, price: bid.price}}
    winners:
      inputs: [{from: rows}]
      aggregate: {by: [category, id], compute: {price: "max(price)"}}
    averages:
      inputs: [{from: winners}]
      aggregate: {by: [category], compute: {average: "avg(price)"}}
    output:
      inputs: [{from: averages}]
      print: {}
