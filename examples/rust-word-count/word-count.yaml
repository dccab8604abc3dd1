apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: rust-word-count
spec:
  workers:
    image: registry.example.com/word-count:0.1.0
    imageHasGale: true
  spouts:
    text:
      generate:
        count: 1000
        records: [the cow jumped over the moon, the man went to a store]
  bolts:
    split:
      replicas: 2
      inputs: [{from: text, grouping: none}]
      custom: {name: split, outputs: {default: [word]}}
    count:
      replicas: 2
      tick: 10s
      inputs: [{from: split}]
      custom: {name: count, key: [word], outputs: {default: [word, count]}}
    show:
      inputs: [{from: count}]
      print: {}
