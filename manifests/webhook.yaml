# Posts each large order of a stream in Redis Cluster to a webhook, in order for each customer.
#
#   redis-cli -c XADD orders '*' record '{"customer": "ada", "cents": 250000}'
#
# With `gale run`, set REDIS_HOSTS, WEBHOOK_URL and WEBHOOK_TOKEN in the environment.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: webhook
spec:
  workers:
    env:
      - {name: REDIS_HOSTS, value: "redis-0.redis:6379,redis-1.redis:6379"}
      - name: WEBHOOK_URL
        valueFrom: {secretKeyRef: {name: webhook, key: url}}
      - name: WEBHOOK_TOKEN
        valueFrom: {secretKeyRef: {name: webhook, key: token}}
  spouts:
    orders:
      redis: {url: "redis+cluster://$(REDIS_HOSTS)", stream: orders, field: record}
      decode: {format: json, fields: [customer, cents]}
  bolts:
    large:
      inputs: [{from: orders}]
      filter: {where: "cents >= 100000"}
    notify:
      inputs: [{from: large}]
      http:
        url: $(WEBHOOK_URL)
        headers: {Authorization: "Bearer $(WEBHOOK_TOKEN)"}
        key: [customer]
        batchSize: 100
