topology: ../hot-words-redis.yaml
tests:
  - name: the ranking follows the counts
    steps:
      - input: {posts: [{keyword: storm}, {keyword: gale}, {keyword: storm}]}
        expect: {publish: [{ranking: [{keyword: storm, count: 2}, {keyword: gale, count: 1}]}]}
      - input: {posts: [{keyword: gale}, {keyword: gale}]}
        expect: {publish: [{ranking: [{keyword: gale, count: 3}, {keyword: storm, count: 2}]}]}
