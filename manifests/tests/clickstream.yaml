topology: ../clickstream.yaml
set: ["bolts.show.inputs=[{from: sessions}]"]
tests:
  - name: a repeated click counts once in its session
    input:
      clicks:
        - {id: 1, time: "2024-05-01T12:00:00Z", user: u1, page: /product/7, ms: 80}
        - {id: 1, time: "2024-05-01T12:00:00Z", user: u1, page: /product/7, ms: 80}
        - {id: 2, time: "2024-05-01T12:01:00Z", user: u1, page: /cart, ms: 300}
    expect: {show: [{user: u1, clicks: 2, entry: /product/7, exit: /cart, slowest: /cart}]}
