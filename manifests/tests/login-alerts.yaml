topology: ../login-alerts.yaml
tests:
  - name: a success that arrives before the third failure still raises the alert
    input:
      logins:
        - {time: "2024-05-01T12:00:00Z", user: u1, ip: 10.0.0.2, ok: false}
        - {time: "2024-05-01T12:00:05Z", user: u1, ip: 10.0.0.1, ok: false}
        - {time: "2024-05-01T12:00:20Z", user: u1, ip: 10.0.0.3, ok: true}
        - {time: "2024-05-01T12:00:10Z", user: u1, ip: 10.0.0.1, ok: false}
    expect: {show: [{user: u1, ip: 10.0.0.3, failedFrom: [10.0.0.1, 10.0.0.2]}]}
