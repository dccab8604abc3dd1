apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: sample
spec:
  state: {interval: 100ms}
  spouts:
    events:
      file: {path: events.log, follow: true}
      decode: {format: json, fields: [id, k, t]}
      eventTime: {field: t, format: unix, lag: 1s}
    list:
      redis: {url: $(REDIS_URL), list: list}
    stream:
      redis: {url: $(REDIS_URL), stream: stream, field: record}
  bolts:
    totals:
      inputs: [{from: events}]
      aggregate: {by: [k], ttl: 1h, compute: {count: count(), near: approxDistinct(id), sum: sum(id)}}
    sessions:
      inputs: [{from: events}]
      aggregate: {by: [k], window: {gap: 5s}, compute: {ids: countDistinct(id), sum: sum(id)}}
    tuples:
      inputs: [{from: events}]
      aggregate: {by: [k], window: {length: 6 tuples, slide: 4 tuples}, compute: {sum: sum(id)}}
    sliding:
      inputs: [{from: events}]
      aggregate: {by: [k], window: {length: 20s, slide: 10s}, compute: {max: max(id), sum: sum(id)}}
    best:
      inputs: [{from: events}]
      top: {limit: 40, orderBy: id}
    latest:
      inputs: [{from: events}]
      top: {limit: 3, orderBy: id, key: [k]}
    visits:
      inputs: [{from: events}]
      custom: {name: visits, key: [k], timers: 1s, outputs: {default: [k, count]}}
    window-sum:
      inputs: [{from: events}]
      custom: {name: window-sum, window: {length: 20s}, outputs: {default: [start, sum]}}
    numberer:
      inputs: [{from: events}]
      custom: {name: numberer, outputs: {default: [id, number]}}
    batcher:
      inputs: [{from: events}]
      shell: {command: [python3, batcher.py], outputs: {default: [ids]}}
    ranking:
      inputs: [{from: totals}]
      top: {limit: 3, orderBy: sum}
    winner:
      inputs: [{from: sliding}]
      top: {limit: 1, orderBy: sum}
    near:
      inputs: [{from: events, as: a, key: [k]}, {from: events, as: b, key: [k]}]
      join: {within: 4s}
    beside:
      inputs: [{from: events, as: a, key: [k]}, {from: events, as: b, key: [k]}]
      join: {window: {length: 10s}}
    journal:
      inputs: [{from: events}]
      file: {path: out/journal}
    redis:
      inputs: [{from: events}]
      redis: {url: $(REDIS_URL), command: rpush, key: "'journal'", value: id}
    postgres:
      inputs: [{from: events}]
      postgres: {url: "postgres://gale:$(PASSWORD)@$(POSTGRES_ADDRESS)/postgres", table: journal, columns: {id: id}}
    hbase:
      inputs: [{from: totals}]
      hbase: {url: $(HBASE_URL), table: $(HBASE_TABLE), rowKey: string(k), columns: {"f:sum": sum}}
    totals-out:
      inputs: [{from: totals}]
      file: {path: out/totals}
    sessions-out:
      inputs: [{from: sessions}]
      file: {path: out/sessions}
    tuples-out:
      inputs: [{from: tuples}]
      file: {path: out/tuples}
    sliding-out:
      inputs: [{from: sliding}]
      file: {path: out/sliding}
    best-out:
      inputs: [{from: best}]
      file: {path: out/best}
    latest-out:
      inputs: [{from: latest}]
      file: {path: out/latest}
    visits-out:
      inputs: [{from: visits}]
      file: {path: out/visits}
    window-sum-out:
      inputs: [{from: window-sum}]
      file: {path: out/window-sum}
    numberer-out:
      inputs: [{from: numberer}]
      file: {path: out/numberer}
    batcher-out:
      inputs: [{from: batcher}]
      file: {path: out/batcher}
    ranking-out:
      inputs: [{from: ranking}]
      file: {path: out/ranking}
    winner-out:
      inputs: [{from: winner}]
      file: {path: out/winner}
    near-out:
      inputs: [{from: near}]
      file: {path: out/near}
    beside-out:
      inputs: [{from: beside}]
      file: {path: out/beside}
    list-out:
      inputs: [{from: list}]
      file: {path: out/list}
    stream-out:
      inputs: [{from: stream}]
      file: {path: out/stream}
