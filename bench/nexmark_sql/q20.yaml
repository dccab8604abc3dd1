# Expands the bids of one category with their auctions.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q20}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [id, itemName, description, initialBid, reserve, dateTime, expires, seller, category, extra]}
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, url, dateTime, extra]}
  bolts:
    offers:
      inputs: [{from: auctions}]
      filter: {where: category == 10}
    pairs:
      inputs:
        - {from: offers, as: auction, key: [id]}
        - {from: bids, as: bid, key: [auction]}
      join: {}
    rows:
      inputs: [{from: pairs}]
      map:
        keep: []
        set:
          auction: bid.auction
          bidder: bid.bidder
          price: bid.price
          channel: bid.channel
          url: bid.url
          bid_time: bid.dateTime
          bid_extra: bid.extra
          itemName: auction.itemName
          description: auction.description
          initialBid: auction.initialBid
          reserve: auction.reserve
          dateTime: auction.dateTime
          expires: auction.expires
          seller: auction.seller
          category: auction.category
          extra: auction.extra
    output:
      inputs: [{from: rows}]
      print: {}
