# Finds the winning bid of each auction.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q9}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [id, itemName, description, initialBid, reserve, dateTime, expires, seller, category, extra]}
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime, extra]}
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
      map:
        keep: []
        set:
          id: auction.id
          itemName: auction.itemName
          description: auction.description
          initialBid: auction.initialBid
          reserve: auction.reserve
          dateTime: auction.dateTime
          expires: auction.expires
          seller: auction.seller
          category: auction.category
          extra: auction.extra
          bidder: bid.bidder
          price: bid.price
          bid_time: bid.dateTime
          bid_extra: bid.extra
    winners:
      inputs: [{from: rows}]
      top: {by: [id], limit: 1, orderBy: price}
    output:
      inputs: [{from: winners}]
      print: {}
