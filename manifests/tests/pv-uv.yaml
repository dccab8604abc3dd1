topology: ../pv-uv.yaml
tests:
  - name: a record counts in the window in which it is read
    steps:
      - time: 2017-08-22T05:29:00Z
        input: {logs: [{ip: 10.0.0.1, url: /a}, {ip: 10.0.0.1, url: /a}]}
      - time: 2017-08-22T05:31:00Z
        input: {logs: [{ip: 10.0.0.2, url: /a}]}
        expect: {store: [{url: /a, window_start: "2017-08-22T05:20:00Z", pv: 2, uv: 1}]}
    expect: {store: [{url: /a, window_start: "2017-08-22T05:30:00Z", pv: 1, uv: 1}]}
