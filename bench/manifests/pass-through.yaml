apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: pass-through
spec:
  spouts:
    constant:
      generate:
        count: 20000000
        records: [xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx]
  bolts:
    identity:
      inputs: [{from: constant, grouping: shuffle}]
      map: {}
    drop:
      inputs: [{from: identity, grouping: shuffle}]
      map: {keep: []}
    # The count is the result that is compared with Flink's.
    count:
      inputs: [{from: drop}]
      aggregate: {compute: {count: "count()"}}
    show:
      inputs: [{from: count}]
      print: {}
