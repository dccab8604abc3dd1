# Alerts when a user logs in right after three failures, all within ten minutes.
# To read a real log, put `file` or `kafka` in place of `generate`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: login-alerts
spec:
  spouts:
    logins:
      generate:
        count: 8
        records:
          - '{"time": "2024-05-01T09:00:01Z", "user": "u1", "ip": "10.0.0.7", "ok": false}'
          - '{"time": "2024-05-01T09:00:02Z", "user": "u2", "ip": "10.0.0.2", "ok": false}'
          - '{"time": "2024-05-01T09:00:04Z", "user": "u1", "ip": "10.0.0.8", "ok": false}'
          - '{"time": "2024-05-01T09:00:09Z", "user": "u1", "ip": "10.0.0.9", "ok": true}'
          - '{"time": "2024-05-01T09:00:06Z", "user": "u1", "ip": "10.0.0.8", "ok": false}'
          - '{"time": "2024-05-01T09:00:11Z", "user": "u2", "ip": "10.0.0.2", "ok": false}'
          - '{"time": "2024-05-01T09:00:20Z", "user": "u2", "ip": "10.0.0.2", "ok": false}'
          - '{"time": "2024-05-01T09:00:15Z", "user": "u2", "ip": "10.0.0.2", "ok": true}'
      decode: {format: json, fields: [time, user, ip, ok]}
      eventTime: {field: time, lag: 30s}
  bolts:
    suspicious:
      inputs: [{from: logins}]
      match:
        by: [user]
        within: 10m
        steps:
          - {name: failures, where: "!ok", times: 3}
          - {name: success, where: ok}
    alerts:
      inputs: [{from: suspicious}]
      map:
        keep: [user]
        set:
          time: match_end
          ip: success.ip
          failedFrom: failures.map(login, login.ip).distinct().sort()
    show:
      inputs: [{from: alerts}]
      print: {}
