# Finds the persons who register and open an auction in the same window.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata: {name: q8}
spec:
  spouts:
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [seller, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
    persons:
      file: {path: persons}
      decode: {format: json, fields: [id, name, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 4s}
  bolts:
    sellers:
      inputs: [{from: auctions}]
      aggregate: {by: [seller], window: {length: 10s}, compute: {auctions: "count()"}}
    pairs:
      inputs:
        - {from: persons, as: person, key: [id]}
        - {from: sellers, as: seller, key: [seller]}
      join: {window: {length: 10s}}
    rows:
      inputs: [{from: pairs}]
      map: {keep: [window_end], set: {id: person.id, name: person.name}}
    output:
      inputs: [{from: rows}]
      print: {}
