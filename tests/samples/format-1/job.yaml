apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: sample
spec:
  state: {interval: 200ms}
  spouts:
    numbers:
      replicas: 2
      generate: {count: 400, rate: 200}
      eventTime: {field: seq, format: unix, lag: 1s}
    text:
      file: {path: input.txt}
  bolts:
    label:
      inputs: [{from: numbers}]
      map: {set: {account: "seq % 10 + 0 / (seq % 100)"}}
    journal:
      inputs: [{from: label}]
      file: {path: journal}
    total:
      replicas: 1
      inputs: [{from: label}]
      aggregate:
        by: [account]
        compute:
          all: list(seq)
          avg: avg(seq)
          count: count()
          kinds: countDistinct(seq % 7)
          max: max(seq)
          min: min(seq)
          sum: sum(seq)
    rank:
      inputs: [{from: total}]
      top: {limit: 2, orderBy: sum}
    merge:
      inputs: [{from: rank}]
      mergeTop: {}
    lines:
      inputs: [{from: text}]
      aggregate: {compute: {lines: count()}}
    recent:
      inputs: [{from: label}]
      aggregate:
        window: {length: 400s, slide: 100s}
        compute: {seen: count(), kinds: countDistinct(seq)}
    show:
      inputs: [{from: merge}, {from: lines}, {from: recent}]
      print: {}
