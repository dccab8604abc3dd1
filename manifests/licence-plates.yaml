# Licence plates that two different cameras see within five minutes.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: licence-plates
spec:
  spouts:
    sightings:
      generate:
        count: 6
        records:
          - "京A12345,north,2017-08-22T13:00:00Z"
          - "沪B67890,north,2017-08-22T13:01:00Z"
          - "京A12345,east,2017-08-22T13:04:30Z"
          - "粤C24680,east,2017-08-22T13:05:00Z"
          - "粤C24680,east,2017-08-22T13:06:00Z"
          - "沪B67890,south,2017-08-22T13:06:01Z"
      decode: {format: csv, fields: [plate, camera, time]}
      eventTime: {field: time}
  bolts:
    pairs:
      inputs:
        - {from: sightings, as: first, key: [plate]}
        - {from: sightings, as: second, key: [plate]}
      join: {within: 5m}
    # The join has each pair both ways round, and each sighting with itself.
    distinct:
      inputs: [{from: pairs}]
      filter: {where: "first.camera < second.camera"}
    alert:
      inputs: [{from: distinct}]
      map: {set: {plate: first.plate, cameras: "[first.camera, second.camera]"}, keep: []}
    show:
      inputs: [{from: alert}]
      print: {}
