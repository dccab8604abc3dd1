# Averages the winning prices of each seller's last 10 auctions.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q6}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [id, seller, dateTime, expires]}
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
      map: {keep: [], set: {id: auction.id, seller: auction.seller, price: bid.price}}
    winners:
      inputs: [{from: rows}]
      aggregate: {by: [seller, id], compute: {price: "max(price)"}}
    latest:
      inputs: [{from: winners}]
      top: {by: [seller], limit: 10, orderBy: id}
    entries:
      inputs: [{from: latest}]
      split: {field: ranking, into: row, mode: items, index: position}
    averages:
      inputs: [{from: entries}]
      aggregate: {by: [seller], compute: {average: "avg(row.price)"}}
    output:
      inputs: [{from: averages}]
      print: {}
