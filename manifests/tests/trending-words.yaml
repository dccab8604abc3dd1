topology: ../trending-words.yaml
tests:
  - name: ranks the words of each sliding window
    steps:
      - time: 2024-05-01T12:00:00Z
        input: {numbers: [{seq: 0}, {seq: 2}, {seq: 3}]}
        expect: {show: []}
      - time: 2024-05-01T12:00:02Z
        input: {numbers: [{seq: 8000}, {seq: 8002}]}
        expect:
          show:
            - window_end: "2024-05-01T12:00:02Z"
              ranking: [{word: storm, count: 2}, {word: warning, count: 2}, {word: calm, count: 1}]
      - time: 2024-05-01T12:00:04Z
        expect:
          show:
            - ranking: [{word: gale, count: 4}, {word: storm, count: 2}, {word: warning, count: 2}]
