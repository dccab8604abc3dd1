# The three most used words of the last 10 seconds, every 2 seconds. It runs until Ctrl-C.
# For real posts, put a `kafka` or `redis` spout with the field `text` in place of `numbers` and `posts`.
apiVersion: gale.dev/v1alpha1
kind: Topology
metadata:
  name: trending-words
spec:
  spouts:
    numbers:
      generate: {rate: 1000}
  bolts:
    # Half of the posts are about a topic that changes every 8 seconds.
    posts:
      inputs: [{from: numbers}]
      map:
        keep: []
        set:
          text: >-
            ['Storm warning', 'gale, gale!', 'Heavy rain', 'calm sea', 'FOG']
            [(seq % 2 == 0 ? seq / 8000 : seq) % 5].lowerAscii()
    words:
      inputs: [{from: posts}]
      split: {field: text, into: word, mode: words}
    count:
      inputs: [{from: words}]
      aggregate: {by: [word], window: {length: 10s, slide: 2s}, compute: {count: "count()"}}
    rank:
      inputs: [{from: count}]
      top: {limit: 3, orderBy: count}
    merge:
      inputs: [{from: rank}]
      mergeTop: {}
    show:
      inputs: [{from: merge}]
      print: {}
