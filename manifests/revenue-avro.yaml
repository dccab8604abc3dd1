# Revenue for each country and minute, from Avro orders in Kafka to Avro results in Kafka, exactly once.
# An order has at least these fields:
#
#   customer: a record with the string `country`; amount: a decimal; placed: a timestamp
#
# With `gale run`, set KAFKA_BROKERS and REGISTRY_URL in the environment.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: revenue-avro
spec:
  workers:
    env:
      - {name: KAFKA_BROKERS, value: "kafka:9092"}
      - {name: REGISTRY_URL, value: "http://schema-registry:8081"}
  spouts:
    orders:
      kafka: {brokers: "$(KAFKA_BROKERS)", topics: [orders]}
      decode: {format: avro, registry: "$(REGISTRY_URL)", fields: [customer, amount, placed]}
      eventTime: {field: placed}
  bolts:
    sales:
      inputs: [{from: orders}]
      map: {set: {country: customer.country}, keep: [amount]}
    totals:
      inputs: [{from: sales}]
      aggregate:
        by: [country]
        window: {length: 1m}
        compute: {orders: "count()", revenue: "sum(amount)"}
    publish:
      inputs: [{from: totals}]
      kafka:
        brokers: "$(KAFKA_BROKERS)"
        topic: revenue
        key: country
        value: "{'country': country, 'minute': window_start, 'orders': orders, 'revenue': revenue}"
        encode:
          format: avro
          registry: "$(REGISTRY_URL)"
          schema: |
            {"type": "record", "name": "Revenue", "fields": [
              {"name": "country", "type": "string"},
              {"name": "minute", "type": {"type": "long", "logicalType": "timestamp-millis"}},
              {"name": "orders", "type": "long"},
              {"name": "revenue", "type": {"type": "bytes", "logicalType": "decimal", "precision": 18, "scale": 2}}]}
