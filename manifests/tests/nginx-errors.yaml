topology: ../nginx-errors.yaml
tests:
  - name: gives the share of server errors in each minute
    input:
      log:
        - '10.0.0.1 - - [22/Aug/2017:13:27:30 +0800] "GET / HTTP/1.1" 200 612'
        - '10.0.0.1 - - [22/Aug/2017:13:28:02 +0800] "GET /a HTTP/1.1" 404 0'
        - '10.0.0.2 - - [22/Aug/2017:13:27:41 +0800] "GET /cart HTTP/1.1" 502 157'
        - not a request
    expect:
      show:
        - {window_start: "2017-08-22T05:27:00Z", requests: 2, errorRate: 0.5}
        - {window_start: "2017-08-22T05:28:00Z", requests: 1, errorRate: 0}
    deadLetters: [{component: log, tuple: not a request}]
