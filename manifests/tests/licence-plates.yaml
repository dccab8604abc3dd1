topology: ../licence-plates.yaml
tests:
  - name: only two different cameras within five minutes make an alert
    input:
      sightings:
        - 京A12345,north,2017-08-22T13:00:00Z
        - 沪B67890,north,2017-08-22T13:01:00Z
        - 京A12345,east,2017-08-22T13:05:00Z
        - 沪B67890,north,2017-08-22T13:02:00Z
        - 沪B67890,south,2017-08-22T13:07:01Z
    expect: {show: [{plate: 京A12345, cameras: [east, north]}]}
