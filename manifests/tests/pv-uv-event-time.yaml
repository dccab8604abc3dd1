topology: ../pv-uv-event-time.yaml
tests:
  - name: a window closes when time passes its end, and a later record of it is a dead letter
    steps:
      - input:
          logs:
            - {ip: 10.0.0.1, timestamp: "20170822132730", url: /a}
            - {ip: 10.0.0.2, timestamp: "20170822132740", url: /a}
            - {ip: 10.0.0.1, timestamp: "20170822132735", url: /a}
        expect: {store: []}
      - time: 2017-08-22T05:30:00Z
        expect: {store: [{url: /a, window_start: "2017-08-22T05:20:00Z", pv: 3, uv: 2}]}
      - input:
          logs: [{ip: 10.0.0.3, timestamp: "20170822132800", url: /a}]
    expect: {store: []}
    deadLetters: [{component: compute, tuple: {ip: 10.0.0.3}}]
