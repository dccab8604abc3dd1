apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: kafka-copy
spec:
  spouts:
    orders:
      file: {path: input}
      decode: {format: json, fields: [product, cents]}
  bolts:
    copy:
      inputs: [{from: orders}]
      kafka: {brokers: $(BROKERS), topic: $(OUTPUT_TOPIC), key: product}
