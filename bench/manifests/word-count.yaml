apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: word-count
spec:
  spouts:
    text:
      file: {path: input}
  bolts:
    split:
      inputs: [{from: text}]
      split: {field: line, into: word}
    count:
      inputs: [{from: split}]
      aggregate: {by: [word], compute: {count: "count()"}}
    show:
      inputs: [{from: count}]
      print: {}
