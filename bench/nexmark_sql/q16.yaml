# Counts each channel's daily bids, bidders and auctions, by rank of price.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q16}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, dateTime]}
  bolts:
    ranked:
      inputs: [{from: bids}]
      map:
        keep: [auction, bidder, channel]
        set:
          day: formatTime(timestamp(int(dateTime) / 1000), '%F')
          minute: formatTime(timestamp(int(dateTime) / 1000), '%H:%M')
          rank: "price < 10000 ? 1 : price < 1000000 ? 2 : 3"
    days:
      inputs: [{from: ranked}]
      aggregate:
        by: [channel, day]
        compute:
          minute: max(minute)
          bids: count()
          bids1: "sum(rank == 1 ? 1 : 0)"
          bids2: "sum(rank == 2 ? 1 : 0)"
          bids3: "sum(rank == 3 ? 1 : 0)"
          bidders: countDistinct(bidder)
          bidders1: "countDistinct(rank == 1 ? bidder : null)"
          bidders2: "countDistinct(rank == 2 ? bidder : null)"
          bidders3: "countDistinct(rank == 3 ? bidder : null)"
          auctions: countDistinct(auction)
          auctions1: "countDistinct(rank == 1 ? auction : null)"
          auctions2: "countDistinct(rank == 2 ? auction : null)"
          auctions3: "countDistinct(rank == 3 ? auction : null)"
    output:
      inputs: [{from: days}]
      print: {}
