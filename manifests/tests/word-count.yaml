topology: ../word-count.yaml
tests:
  - name: counts words in any letter case, and in Chinese
    input: {sentences: ["A bolt, a spout.", 实时统计]}
    expect:
      show: [{word: a, count: 2}, {word: bolt, count: 1}, {word: spout, count: 1}, {word: 实时}, {word: 统计}]
