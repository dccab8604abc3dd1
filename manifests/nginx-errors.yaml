# The share of requests that fail, for each minute of an nginx access log.
# To read a real log, put `file: {path: /var/log/nginx/access.log}` in place of `generate`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: nginx-errors
spec:
  spouts:
    log:
      generate:
        count: 5
        records:
          - '10.0.0.1 - - [22/Aug/2017:13:27:30 +0800] "GET / HTTP/1.1" 200 612 "-" "curl"'
          - '10.0.0.2 - - [22/Aug/2017:13:27:41 +0800] "GET /cart HTTP/1.1" 502 157 "-" "curl"'
          - '10.0.0.1 - - [22/Aug/2017:13:28:02 +0800] "GET /a HTTP/1.1" 304 0 "-" "curl"'
          - '10.0.0.3 - - [22/Aug/2017:13:27:59 +0800] "GET /b HTTP/1.1" 404 153 "-" "curl"'
          - '10.0.0.2 - - [22/Aug/2017:13:27:50 +0800] "GET /cart HTTP/1.1" 200 99 "-" "curl"'
      decode:
        format: regex
        pattern: '\[(?<time>[^\]]+)\] "[^"]*" (?<status>\d+) '
        types: {status: int}
      eventTime: {field: time, format: "%d/%b/%Y:%H:%M:%S %z"}
  bolts:
    minutes:
      inputs: [{from: log}]
      aggregate:
        window: {length: 1m}
        compute: {requests: "count()", errorRate: "avg(status >= 500 ? 1 : 0)"}
    show:
      inputs: [{from: minutes}]
      print: {}
