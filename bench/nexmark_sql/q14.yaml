# Converts and classifies the bids in a range of prices.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q14}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, dateTime, extra]}
  bolts:
    selected:
      inputs: [{from: bids}]
      filter: {where: 0.908 * price > 1000000 && 0.908 * price < 50000000}
    hours:
      inputs: [{from: selected}]
      map: {set: {hour: timestamp(int(dateTime) / 1000).getHours()}}
    rows:
      inputs: [{from: hours}]
      map:
        keep: [auction, bidder, dateTime, extra]
        set:
          price: 0.908 * price
          time_of_day: "hour >= 8 && hour <= 18 ? 'day' : hour >= 7 && hour <= 19 ? 'other' : 'night'"
          c_count: size(extra) - size(extra.replace('c', ''))
    output:
      inputs: [{from: rows}]
      print: {}
