apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: q8
spec:
  spouts:
    persons:
      file: {path: persons}
      decode: {format: json, fields: [id, name, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 1s}
    auctions:
      file: {path: auctions}
      decode: {format: json, fields: [seller, dateTime]}
      eventTime: {field: dateTime, format: unixMillis, lag: 1s}
  bolts:
    sellers:
      inputs: [{from: auctions}]
      aggregate: {by: [seller], window: {length: 10s}, compute: {auctions: "count()"}}
    new:
      inputs:
        - {from: persons, as: person, key: [id]}
        - {from: sellers, as: seller, key: [seller]}
      join: {window: {length: 10s}}
    # The result that is compared with Flink's.
    digest:
      inputs: [{from: new}]
      aggregate: {compute: {count: "count()", sum: "sum(person.id)"}}
    show:
      inputs: [{from: digest}]
      print: {}
