# Keeps each customer's revenue up to date from Debezium's change events for a table of orders.
# Orders are corrected, cancelled, moved to another customer and deleted. To read a real table,
# replace `generate` by `kafka: {brokers: ..., topics: [shop.public.orders]}`, and `print` by
# `postgres: {url: ..., table: revenue, key: [customer]}`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: revenue-per-customer
spec:
  spouts:
    orders:
      generate:
        count: 8
        rate: 10
        records:
          - '{"op": "r", "after": {"id": 1, "customer": "ada", "total": "19.90", "status": "paid"}}'
          - '{"op": "r", "after": {"id": 2, "customer": "bo", "total": "5.00", "status": "paid"}}'
          - '{"op": "c", "after": {"id": 3, "customer": "ada", "total": "100.00", "status": "paid"}}'
          - '{"op": "c", "after": {"id": 4, "customer": "cy", "total": "42.00", "status": "paid"}}'
          - '{"op": "u", "after": {"id": 1, "customer": "ada", "total": "17.90", "status": "paid"}}'
          - '{"op": "u", "after": {"id": 3, "customer": "ada", "total": "100.00", "status": "cancelled"}}'
          - '{"op": "u", "after": {"id": 2, "customer": "ada", "total": "5.00", "status": "paid"}}'
          - '{"op": "d", "before": {"id": 4}}'
      decode:
        format: json
        fields: [id, customer, total, status]
        types: {total: decimal}
        changelog: {format: debezium, key: [id]}
  bolts:
    paid:
      inputs: [{from: orders}]
      filter: {where: "status == 'paid'"}
    revenue:
      inputs: [{from: paid}]
      aggregate:
        by: [customer]
        compute: {revenue: "sum(total)", orders: "count()", largest: "max(total)"}
    show:
      inputs: [{from: revenue}]
      print: {}
