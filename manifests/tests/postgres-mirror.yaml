topology: ../postgres-mirror.yaml
tests:
  - name: the copy follows updates and deletes
    input:
      orders: [{id: 1, total: 5}, {id: 2, total: 7}, {id: 1, total: 6}, {id: 2, _deleted: true}]
    expect: {copy: [{id: 1, total: 6}]}
