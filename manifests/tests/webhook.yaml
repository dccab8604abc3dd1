topology: ../webhook.yaml
tests:
  - name: only large orders are sent
    input: {orders: [{customer: 1, cents: 99999}, {customer: 2, cents: 100000}]}
    expect: {notify: [{customer: 2}]}
