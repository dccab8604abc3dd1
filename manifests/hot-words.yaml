# The ten most used keywords in a stream of posts. The posts are samples, so it needs nothing else.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: hot-words
spec:
  workers:
    replicas: 2
  spouts:
    posts:
      generate:
        count: 500000
        rate: 100000
        records: [
          '{"keyword": "storm"}', '{"keyword": "kubernetes"}', '{"keyword": "流式计算"}',
          '{"keyword": "zookeeper"}', '{"keyword": "热词"}', '{"keyword": "checkpoint"}',
          '{"keyword": "热词"}', '{"keyword": "流式计算"}', '{"keyword": "bolt"}',
          '{"keyword": "checkpoint"}', '{"keyword": "latency"}', '{"keyword": "storm"}',
          '{"keyword": "kubernetes"}', '{"keyword": "storm"}', '{"keyword": "spout"}',
          '{"keyword": "rust"}', '{"keyword": "helm"}', '{"keyword": "热词"}',
          '{"keyword": "operator"}', '{"keyword": "rust"}', '{"keyword": "latency"}',
          '{"keyword": "rust"}', '{"keyword": "rust"}', '{"keyword": "kubernetes"}',
          '{"keyword": "流式计算"}', '{"keyword": "operator"}', '{"keyword": "rust"}',
          '{"keyword": "流式计算"}', '{"keyword": "storm"}',
        ]
      decode: {format: json, fields: [keyword]}
  bolts:
    count:
      replicas: 4
      inputs: [{from: posts, grouping: fields, fields: [keyword]}]
      aggregate: {by: [keyword], compute: {count: "count()"}}
    rank:
      replicas: 2
      inputs: [{from: count}]
      top: {limit: 10, orderBy: count, every: 1s}
    merge:
      inputs: [{from: rank, grouping: global}]
      mergeTop: {}
    show:
      inputs: [{from: merge}]
      print: {}
