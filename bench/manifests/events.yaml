apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: events
spec:
  spouts:
    events:
      file: {path: input}
      decode: {format: json, fields: [keyword]}
  bolts:
    count:
      inputs: [{from: events}]
      aggregate: {by: [keyword], compute: {count: "count()"}}
    rank:
      inputs: [{from: count}]
      top: {limit: 10, orderBy: count, every: 2s}
    merge:
      inputs: [{from: rank}]
      mergeTop: {}
    show:
      inputs: [{from: merge}]
      print: {}
