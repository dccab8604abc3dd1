# Adds the id of each bid's channel.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q21}
spec:
  spouts:
    bids:
      file: {path: bids}
      decode: {format: json, fields: [auction, bidder, price, channel, url]}
  bolts:
    lower:
      inputs: [{from: bids}]
      map: {set: {name: channel.lowerAscii()}}
    rows:
      inputs: [{from: lower}]
      map:
        keep: [auction, bidder, price, channel]
        set:
          channel_id: >-
            name == 'apple' ? '0' : name == 'google' ? '1' : name == 'facebook' ? '2' : name == 'baidu' ? '3'
            : regex.extract(url, '(?:&|^)channel_id=([^&]*)')
    known:
      inputs: [{from: rows}]
      filter: {where: channel_id != null}
    output:
      inputs: [{from: known}]
      print: {}
