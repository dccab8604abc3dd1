topology: ../revenue-avro.yaml
tests:
  - name: sums each country's minute
    input:
      orders:
        - {customer: {country: NZ}, amount: 2.5, placed: "2024-05-01T12:00:01Z"}
        - {customer: {country: NZ}, amount: 4, placed: "2024-05-01T12:00:02Z"}
    expect: {publish: [{country: NZ, orders: 2, revenue: 6.5}]}
