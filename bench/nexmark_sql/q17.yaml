# Summarizes each auction's daily bids.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q17}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, price, dateTime]}
  bolts:
    ranked:
      inputs: [{from: bids}]
      map:
        keep: [auction, price]
        set:
          day: formatTime(timestamp(int(dateTime) / 1000), '%F')
          rank: "price < 10000 ? 1 : price < 1000000 ? 2 : 3"
    days:
      inputs: [{from: ranked}]
      aggregate:
        by: [auction, day]
        compute:
          bids: count()
          bids1: "sum(rank == 1 ? 1 : 0)"
          bids2: "sum(rank == 2 ? 1 : 0)"
          bids3: "sum(rank == 3 ? 1 : 0)"
          min_price: min(price)
          max_price: max(price)
          average: avg(price)
          total: sum(price)
    output:
      inputs: [{from: days}]
      print: {}
