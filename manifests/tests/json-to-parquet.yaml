topology: ../json-to-parquet.yaml
tests:
  - name: an order without a total is a dead letter
    input:
      orders:
        - {id: 1, time: "2024-05-01T12:00:00Z", total: 9.5, items: [tea]}
        - {id: 2, time: "2024-05-01T12:00:01Z", items: []}
    expect: {archive: [{id: 1, items: [tea]}]}
    deadLetters: [{component: orders}]
