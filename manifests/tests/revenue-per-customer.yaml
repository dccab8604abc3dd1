topology: ../revenue-per-customer.yaml
tests:
  - name: a customer whose only order is cancelled is deleted
    steps:
      - input: {orders: [{op: c, after: {id: 1, customer: c1, total: "19.90", status: paid}}]}
        expect: {show: [{customer: c1, revenue: 19.9, orders: 1}]}
      - input: {orders: [{op: u, after: {id: 1, customer: c1, total: "19.90", status: cancelled}}]}
        expect: {show: []}
