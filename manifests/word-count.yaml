# Counts the words in sample sentences. Each line of output is a word's newest count.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: word-count
spec:
  workers:
    replicas: 2
  spouts:
    sentences:
      generate:
        count: 300000
        records:
          - A spout emits tuples, and a bolt takes tuples.
          - A grouping decides which task of a bolt gets a tuple.
          - 流式计算让实时统计变得简单。
  bolts:
    split:
      inputs: [{from: sentences}]
      split: {field: line, into: word, mode: words}
    lower:
      inputs: [{from: split}]
      map: {set: {word: word.lowerAscii()}}
    count:
      inputs: [{from: lower}]
      aggregate: {by: [word], compute: {count: "count()"}, every: 1s}
    show:
      inputs: [{from: count}]
      print: {}
