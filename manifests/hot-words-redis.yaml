# Hot words from the Redis list `record` into the key `hot-words`, exactly once.
# redis.yaml has a Redis to try it on, and the Secret.
#
#   kubectl exec deploy/redis -- redis-cli LPUSH record '{"keyword": "rust"}'
#   kubectl exec deploy/redis -- redis-cli GET hot-words
#
# With `gale run`, set REDIS_HOST and REDIS_PASSWORD in the environment.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: hot-words-redis
spec:
  workers:
    replicas: 2
    env:
      - {name: REDIS_HOST, value: "redis:6379"}
      - name: REDIS_PASSWORD
        valueFrom: {secretKeyRef: {name: redis, key: password}}
  spouts:
    posts:
      redis: {url: "redis://:$(REDIS_PASSWORD)@$(REDIS_HOST)", list: record}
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
    publish:
      inputs: [{from: merge}]
      redis:
        url: "redis://:$(REDIS_PASSWORD)@$(REDIS_HOST)"
        command: set
        key: "'hot-words'"
        value: ranking
