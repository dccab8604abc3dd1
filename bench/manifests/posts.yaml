apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: posts
spec:
  spouts:
    posts:
      file: {path: input}
      decode: {format: json, fields: [topic.keyword]}
  bolts:
    count:
      inputs: [{from: posts}]
      aggregate: {by: [topic.keyword], compute: {count: "count()"}}
    rank:
      inputs: [{from: count}]
      top: {limit: 10, orderBy: count, every: 2s}
    merge:
      inputs: [{from: rank}]
      mergeTop: {}
    show:
      inputs: [{from: merge}]
      print: {}
