# Each user's sessions, and a funnel from a product page through the cart to the checkout.
# To read real clicks, put `file` or `kafka` in place of `generate`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: clickstream
spec:
  spouts:
    clicks:
      generate:
        count: 8
        records:
          - '{"id": 1, "time": "2024-05-01T09:00:00Z", "user": "u1", "page": "/", "ms": 80}'
          - '{"id": 2, "time": "2024-05-01T09:00:30Z", "user": "u1", "page": "/product/7", "ms": 120}'
          - '{"id": 3, "time": "2024-05-01T09:01:00Z", "user": "u2", "page": "/product/7", "ms": 95}'
          - '{"id": 2, "time": "2024-05-01T09:00:30Z", "user": "u1", "page": "/product/7", "ms": 120}'
          - '{"id": 5, "time": "2024-05-01T09:03:20Z", "user": "u1", "page": "/checkout", "ms": 640}'
          - '{"id": 4, "time": "2024-05-01T09:03:00Z", "user": "u1", "page": "/cart", "ms": 110}'
          - '{"id": 6, "time": "2024-05-01T09:04:00Z", "user": "u2", "page": "/cart", "ms": 100}'
          - '{"id": 7, "time": "2024-05-01T11:00:00Z", "user": "u2", "page": "/checkout", "ms": 590}'
      decode: {format: json, fields: [id, time, user, page, ms]}
      eventTime: {field: time, lag: 1m}
  bolts:
    # A browser sends a click again if it gets no response.
    unique:
      inputs: [{from: clicks}]
      dedupe: {by: [id], within: 1h}
    sessions:
      inputs: [{from: unique}]
      aggregate:
        by: [user]
        window: {gap: 30m}
        compute:
          clicks: count()
          entry: first(page)
          exit: last(page)
          slowest: maxBy(page, ms)
          p95: approxPercentile(ms, 0.95)
    journeys:
      inputs: [{from: unique}]
      match:
        by: [user]
        within: 30m
        contiguity: relaxed
        partial: true
        steps:
          - {name: product, where: "page.startsWith('/product/')"}
          - {name: cart, where: "page == '/cart'"}
          - {name: checkout, where: "page == '/checkout'"}
    funnel:
      inputs: [{from: journeys}]
      aggregate:
        compute:
          viewed: countDistinct(user)
          carted: "countDistinct(cart != null ? user : null)"
          ordered: "countDistinct(complete ? user : null)"
    show:
      inputs: [{from: sessions}, {from: funnel}]
      print: {}
