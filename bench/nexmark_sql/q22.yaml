# Extracts three directories from each bid's URL.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q22}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, url]}
  bolts:
    rows:
      inputs: [{from: bids}]
      map:
        keep: [auction, bidder, price, channel]
        set:
          dir1: url.split('/')[3]
          dir2: url.split('/')[4]
          dir3: url.split('/')[5]
    output:
      inputs: [{from: rows}]
      print: {}
