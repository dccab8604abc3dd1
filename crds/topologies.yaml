apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.gale.dev
spec:
  group: gale.dev
  names:
    kind: Topology
    plural: topologies
    shortNames:
    - topo
    singular: topology
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.replicas
      name: Workers
      type: integer
    - jsonPath: .status.guarantee
      name: Guarantee
      type: string
    - jsonPath: .status.lastCheckpoint.time
      name: Checkpoint
      type: date
    - jsonPath: .status.deadLetters.count
      name: Dead letters
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A stream-processing job.
        properties:
          spec:
            description: A graph of spouts and bolts, and the workers that run it.
            properties:
              bolts:
                additionalProperties:
                  description: A step that tuples go through. It has exactly one kind.
                  properties:
                    aggregate:
                      description: 'Computes results for each key: for each window, or else as an updating stream.'
                      properties:
                        by:
                          default: []
                          description: The key's fields. Left out, all tuples are one group.
                          items:
                            type: string
                          type: array
                        compute:
                          additionalProperties:
                            type: string
                          description: Result names, each with `count()`, `sum(e)`, `min(e)`, `max(e)`, `avg(e)`, `countDistinct(e)`, `approxDistinct(e)` or `list(e)`, where `e` is a CEL expression. Nulls are skipped.
                          minProperties: 1
                          type: object
                        every:
                          description: The least time between results for a key. Left out, they come at once when there is time. With a window, it asks for early results too, as an updating stream with a field `final`.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        ttl:
                          description: Forgets a key that has had no tuple for this long. For no window, or one of tuples.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: Emits each key's results once for each window, after `window_start` and `window_end`.
                          properties:
                            gap:
                              description: 'In place of `length`: a key''s window is a session, which ends after this much silence.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'How much each window covers: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: From one window's start to the next's, in the same unit. Left out, `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: Windows of time are aligned to the Unix epoch in this zone. Left out, UTC.
                              type: string
                          type: object
                      required:
                      - compute
                      type: object
                    cpu:
                      description: How heavy one executor is, such as `500m` or `2`. Heavy ones go to different workers.
                      x-kubernetes-int-or-string: true
                    custom:
                      description: A Rust bolt that the worker's binary has registered.
                      properties:
                        concurrency:
                          description: 'For a bolt that awaits: how many tuples each task works on at once.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: Its own settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'For a bolt with keyed state or windows: the fields of the key, by which its input is grouped.'
                          items:
                            type: string
                          type: array
                        name:
                          description: The name under which it is registered.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The streams that it emits, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: how often a tuple that it fails on is tried again at once. Left out, 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timers:
                          description: 'For a bolt with keyed state that sets timers: how long after its time one may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a bolt that sees windows: as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'In place of `length`: a key''s window is a session, which ends after this much silence.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'How much each window covers: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: From one window's start to the next's, in the same unit. Left out, `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: Windows of time are aligned to the Unix epoch in this zone. Left out, UTC.
                              type: string
                          type: object
                      required:
                      - name
                      type: object
                    discard:
                      description: Drops each tuple.
                      type: object
                    file:
                      description: Writes JSON lines into a directory.
                      properties:
                        delivery:
                          default: exactlyOnce
                          description: '`exactlyOnce` writes after each checkpoint. `immediate` does not wait, and may repeat tuples after a crash.'
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        path:
                          description: The directory for the `*.jsonl` files. A file appears whole, and never changes.
                          minLength: 1
                          type: string
                      required:
                      - path
                      type: object
                    filter:
                      description: Passes on the tuples that match.
                      properties:
                        where:
                          description: A CEL condition.
                          type: string
                      required:
                      - where
                      type: object
                    hbase:
                      description: Puts cells into an HBase table.
                      properties:
                        columns:
                          additionalProperties:
                            type: string
                          description: Each `family:qualifier` with CEL for its value. Null leaves the cell as it is.
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        compact:
                          default: false
                          description: The gateway runs with `--compact`.
                          type: boolean
                        delivery:
                          default: exactlyOnce
                          description: As for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        framed:
                          default: false
                          description: The gateway runs with `--framed`, which `--hsha` and `--nonblocking` imply.
                          type: boolean
                        rowKey:
                          description: CEL for the row key.
                          type: string
                        table:
                          description: '`TABLE` or `NAMESPACE:TABLE`.'
                          minLength: 1
                          type: string
                        url:
                          description: The Thrift2 gateway, as `thrift://HOST:9090`.
                          type: string
                      required:
                      - columns
                      - rowKey
                      - table
                      - url
                      type: object
                    inputs:
                      description: The streams that it subscribes to.
                      items:
                        properties:
                          as:
                            description: 'For a `join`: the field that has this input''s tuple, as an object.'
                            type: string
                          fields:
                            description: The key, for `fields` and `partialKey`.
                            items:
                              type: string
                            minItems: 1
                            type: array
                          from:
                            description: The component that emits the stream.
                            type: string
                          grouping:
                            description: Which tasks get each tuple. Left out, the cheapest that gives the right result.
                            enum:
                            - shuffle
                            - localOrShuffle
                            - fields
                            - partialKey
                            - all
                            - global
                            - direct
                            - none
                            - custom
                            type: string
                          key:
                            description: 'For a `join`: the fields that must equal the other input''s.'
                            items:
                              type: string
                            minItems: 1
                            type: array
                          name:
                            description: 'For `custom`: the name under which the worker''s binary has registered the grouping.'
                            type: string
                          stream:
                            description: 'Its stream: `default` unless named. Every component has `errors`.'
                            type: string
                        required:
                        - from
                        type: object
                        x-kubernetes-validations:
                        - message: this grouping needs fields
                          rule: '!has(self.grouping) || !(self.grouping in [''fields'', ''partialKey'']) || has(self.fields)'
                      maxItems: 64
                      minItems: 1
                      type: array
                    join:
                      description: Pairs the tuples of two inputs that have equal keys and are close in time.
                      properties:
                        type:
                          default: inner
                          description: '`left` also emits each tuple of the first input that finds no partner, with null for it.'
                          enum:
                          - inner
                          - left
                          type: string
                        window:
                          description: 'In place of `within`: pairs the tuples of each window of time.'
                          properties:
                            gap:
                              description: 'In place of `length`: a key''s window is a session, which ends after this much silence.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'How much each window covers: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: From one window's start to the next's, in the same unit. Left out, `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: Windows of time are aligned to the Unix epoch in this zone. Left out, UTC.
                              type: string
                          type: object
                        within:
                          description: Pairs tuples whose times are at most this far apart.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                      type: object
                    kafka:
                      description: Produces a message for each tuple, at least once.
                      properties:
                        brokers:
                          description: As for the `kafka` spout.
                          minLength: 1
                          type: string
                        key:
                          description: CEL for the key, which chooses the partition as Java's producer does. Left out, none.
                          type: string
                        properties:
                          additionalProperties:
                            type: string
                          description: As for the `kafka` spout.
                          type: object
                        topic:
                          description: The topic, which must exist.
                          minLength: 1
                          type: string
                        value:
                          description: CEL for the value; null makes a tombstone. Left out, the tuple as JSON.
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                    lookup:
                      description: Adds a field with what Redis or PostgreSQL has for the tuple.
                      properties:
                        cache:
                          description: Remembers answers, and that there was none. Left out, each batch asks anew.
                          properties:
                            size:
                              description: About the most memory for each task. Left out, 16Mi.
                              pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                              type: string
                            ttl:
                              description: For how long an answer may be used.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                          required:
                          - ttl
                          type: object
                        into:
                          description: The field to add, with what was found.
                          type: string
                        missing:
                          default: keep
                          description: 'When nothing is found: `keep` the tuple with null, `drop` it, or make it a bad tuple.'
                          enum:
                          - keep
                          - drop
                          - error
                          type: string
                        postgres:
                          description: Looks in PostgreSQL.
                          properties:
                            key:
                              additionalProperties:
                                type: string
                              description: Column names, each with CEL for the value that it must have. At most one row may match.
                              maxProperties: 32
                              minProperties: 1
                              type: object
                            table:
                              description: A table or view. The row is found as an object.
                              minLength: 1
                              type: string
                            url:
                              description: As for the `postgres` sink.
                              type: string
                          required:
                          - key
                          - table
                          - url
                          type: object
                        redis:
                          description: Looks in Redis.
                          properties:
                            key:
                              description: CEL for the key. A string is found as text, and a hash as an object.
                              type: string
                            url:
                              description: As for the `redis` spout.
                              type: string
                          required:
                          - key
                          - url
                          type: object
                      required:
                      - into
                      type: object
                    map:
                      description: Computes fields.
                      properties:
                        keep:
                          description: The input's fields to pass on. Left out, all.
                          items:
                            type: string
                          type: array
                        set:
                          additionalProperties:
                            type: string
                          default: {}
                          description: Field names with CEL expressions over the input. Each replaces the field of that name, or is added, in name order.
                          type: object
                      type: object
                    mergeTop:
                      description: Emits the overall `ranking` from the tasks of a `top`.
                      type: object
                    node:
                      description: Runs all its executors on this node, where one of the workers is then pinned.
                      maxLength: 253
                      minLength: 1
                      type: string
                    onDataLoss:
                      description: 'For `postgres` and `redis`: what to do when the server has lost writes that it acknowledged. `fail`, the default, stops the topology. `continue` logs the loss and writes the next rows.'
                      enum:
                      - fail
                      - continue
                      type: string
                    parse:
                      description: Decodes a field, as a spout decodes a record.
                      properties:
                        encoding:
                          description: A WHATWG label, such as `gbk` or `windows-1252`. Left out, UTF-8, or what a file's BOM says.
                          type: string
                        field:
                          description: The field to decode. It is dropped, and the decoded fields follow the input's others.
                          type: string
                        fields:
                          description: The fields to read. A record that lacks one is a bad tuple. For `regex`, all groups by default. For `lines` and `bytes`, a name for the one field. For `json`, `user.id` is a nested one.
                          items:
                            type: string
                          type: array
                        format:
                          default: lines
                          description: '`lines` gives the whole record as one field, `line`, and `bytes` as `bytes`. `json` reads one object a record, and `csv` one row. `regex` gives the named groups of `pattern`.'
                          enum:
                          - lines
                          - json
                          - csv
                          - regex
                          - bytes
                          type: string
                        header:
                          description: 'For `csv`: whether a header names the columns. Without one, `fields` are all the columns, in order. Left out, files have one; other records cannot.'
                          type: boolean
                        optional:
                          description: Fields that are null when a record lacks them. They need not be repeated in `fields`.
                          items:
                            type: string
                          type: array
                        pattern:
                          description: For `regex`, such as `^(?<ip>\S+) (?<status>\d+)`. A record that it does not match is a bad tuple.
                          type: string
                        separator:
                          description: 'For `csv`: the character between columns. Left out, what the header has, or else a comma.'
                          maxLength: 1
                          minLength: 1
                          type: string
                        types:
                          additionalProperties:
                            enum:
                            - string
                            - int
                            - double
                            - decimal
                            - bool
                            type: string
                          description: The type that each of these fields is converted to. Others are text, or have their JSON type. An `optional` one that does not convert and has no digit, such as `-`, is null.
                          type: object
                      required:
                      - field
                      type: object
                    postgres:
                      description: Inserts or upserts a row for each tuple.
                      properties:
                        columns:
                          additionalProperties:
                            type: string
                          description: Column names with CEL values. Left out, the tuple's own fields.
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        delivery:
                          default: exactlyOnce
                          description: As for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        key:
                          description: The columns of a unique index. A row replaces the one with its key. Left out, rows are inserted.
                          items:
                            type: string
                          type: array
                        table:
                          description: '`TABLE` or `SCHEMA.TABLE`, as SQL would name it.'
                          minLength: 1
                          type: string
                        url:
                          description: '`postgres://USER:$(PASSWORD)@HOST:5432/DATABASE`, with `?sslmode=require` to insist on TLS.'
                          type: string
                      required:
                      - table
                      - url
                      type: object
                    print:
                      description: Writes each tuple to standard output, as one line of JSON.
                      type: object
                    redis:
                      description: Runs a Redis command for each tuple.
                      properties:
                        command:
                          description: The command to run.
                          enum:
                          - set
                          - hset
                          - incrby
                          - zadd
                          - lpush
                          - rpush
                          - xadd
                          - publish
                          type: string
                        delivery:
                          default: exactlyOnce
                          description: As for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        fields:
                          additionalProperties:
                            type: string
                          description: Names with CEL values, for `hset` and `xadd`. Left out, the tuple's own fields.
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        key:
                          description: 'CEL for the key, or for `publish` the channel. A fixed one is quoted twice: `"''ranking''"`.'
                          type: string
                        score:
                          description: CEL for the score of `zadd`.
                          type: string
                        ttl:
                          description: Makes the key expire this long after its last write.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        url:
                          description: As for the `redis` spout.
                          type: string
                        value:
                          description: 'CEL for the value: for `incrby` a whole number, for `zadd` the member. Left out, the tuple as JSON.'
                          type: string
                      required:
                      - command
                      - key
                      - url
                      type: object
                    replicas:
                      description: 'The number of executors. Left out: one on each worker (under `gale run`, one for each core) for a kind that can split its work, and otherwise 1.'
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    reply:
                      description: Answers the `http` call that the tuple derives from.
                      properties:
                        value:
                          description: CEL for the answer, which is sent as JSON. Left out, the tuple without `call`.
                          type: string
                      type: object
                    shell:
                      description: A program that speaks Storm's multilang protocol.
                      properties:
                        acks:
                          description: 'For a bolt: `false` if it never acks, so that a tuple is done once it has been read.'
                          type: boolean
                        command:
                          description: The program and its arguments. No shell reads them.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        config:
                          description: Its own settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: Variables beside the worker's own.
                          type: object
                        maxPending:
                          description: 'For a spout: the most tuples with ids that may wait for their ack. Left out, 10,000.'
                          maximum: 4294967295
                          minimum: 1.0
                          type: integer
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The streams that it emits, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: how often a tuple that it fails or dies on is tried again at once. Left out, 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that owes an answer and is silent for this long is replaced. Left out, 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        workingDir:
                          description: Where it starts. Left out, where the worker has.
                          type: string
                      required:
                      - command
                      type: object
                    split:
                      description: Emits one tuple for each piece of a field.
                      properties:
                        field:
                          description: The field to split. Null has no pieces.
                          type: string
                        into:
                          description: The name of the field that takes its place.
                          type: string
                        mode:
                          default: whitespace
                          description: '`whitespace` splits text at white space; `words` finds Unicode words, Chinese included, and drops punctuation; `items` splits a list.'
                          enum:
                          - whitespace
                          - words
                          - items
                          type: string
                      required:
                      - field
                      - into
                      type: object
                    stateVersion:
                      description: Raising this discards the component's state, once. A lower value than the state has is refused.
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    tasks:
                      description: The number of instances that the executors share. Left out, as many as `replicas`.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    tick:
                      description: How often a `shell` or `custom` bolt gets a tick.
                      pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                      type: string
                    top:
                      description: 'Emits `ranking`: this task''s best rows, largest first, ties by key.'
                      properties:
                        every:
                          description: The least time between rankings. Left out, each change is emitted when there is time.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        key:
                          description: A newer row replaces the older with the same key. Left out, the key of an updating input; on other input, each tuple then ranks by itself.
                          items:
                            type: string
                          type: array
                        limit:
                          description: The length of the ranking.
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        orderBy:
                          description: 'The field to rank by: a number or a time. A row in which it is null is not ranked.'
                          type: string
                      required:
                      - limit
                      - orderBy
                      type: object
                  required:
                  - inputs
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of parse, filter, map, split, aggregate, top, mergeTop, join, lookup, print, discard, file, redis, kafka, hbase, postgres, reply, shell, custom
                    rule: '(has(self.parse) ? 1 : 0) + (has(self.filter) ? 1 : 0) + (has(self.map) ? 1 : 0) + (has(self.split) ? 1 : 0) + (has(self.aggregate) ? 1 : 0) + (has(self.top) ? 1 : 0) + (has(self.mergeTop) ? 1 : 0) + (has(self.join) ? 1 : 0) + (has(self.lookup) ? 1 : 0) + (has(self.print) ? 1 : 0) + (has(self.discard) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.redis) ? 1 : 0) + (has(self.kafka) ? 1 : 0) + (has(self.hbase) ? 1 : 0) + (has(self.postgres) ? 1 : 0) + (has(self.reply) ? 1 : 0) + (has(self.shell) ? 1 : 0) + (has(self.custom) ? 1 : 0) == 1'
                  - message: tasks cannot be fewer than replicas
                    rule: '!has(self.tasks) || !has(self.replicas) || self.tasks >= self.replicas'
                default: {}
                description: The steps that tuples go through, by name.
                maxProperties: 256
                type: object
              config:
                description: Free-form settings that every `shell` and `custom` component is given.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deadLetters:
                default: {}
                description: Bad tuples that no bolt subscribes to.
                properties:
                  maxSize:
                    default: 1Gi
                    description: When the dead letters reach this size, the spouts pause until some are purged.
                    pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                    type: string
                  replay:
                    description: Raising this gives the dead letters that exist then to their components again, once. `gale dead-letters --replay` raises it.
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                type: object
              scheduling:
                default: {}
                description: Which nodes the workers go to.
                properties:
                  node:
                    description: The node's name, for `pinned`.
                    maxLength: 253
                    minLength: 1
                    type: string
                  strategy:
                    default: balanced
                    description: '`balanced` puts each worker on the node with the most free slots, `even` on the nodes in turn, and `pinned` on `node`, moving other topologies'' workers if it is full.'
                    enum:
                    - balanced
                    - even
                    - pinned
                    type: string
                type: object
              spouts:
                additionalProperties:
                  description: A source of tuples. It has exactly one kind.
                  properties:
                    cpu:
                      description: How heavy one executor is, such as `500m` or `2`. Heavy ones go to different workers.
                      x-kubernetes-int-or-string: true
                    custom:
                      description: A Rust spout that the worker's binary has registered.
                      properties:
                        concurrency:
                          description: 'For a bolt that awaits: how many tuples each task works on at once.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: Its own settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'For a bolt with keyed state or windows: the fields of the key, by which its input is grouped.'
                          items:
                            type: string
                          type: array
                        name:
                          description: The name under which it is registered.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The streams that it emits, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: how often a tuple that it fails on is tried again at once. Left out, 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timers:
                          description: 'For a bolt with keyed state that sets timers: how long after its time one may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a bolt that sees windows: as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'In place of `length`: a key''s window is a session, which ends after this much silence.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'How much each window covers: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: From one window's start to the next's, in the same unit. Left out, `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: Windows of time are aligned to the Unix epoch in this zone. Left out, UTC.
                              type: string
                          type: object
                      required:
                      - name
                      type: object
                    decode:
                      description: How a record becomes a tuple. Left out, `lines`.
                      properties:
                        encoding:
                          description: A WHATWG label, such as `gbk` or `windows-1252`. Left out, UTF-8, or what a file's BOM says.
                          type: string
                        fields:
                          description: The fields to read. A record that lacks one is a bad tuple. For `regex`, all groups by default. For `lines` and `bytes`, a name for the one field. For `json`, `user.id` is a nested one.
                          items:
                            type: string
                          type: array
                        format:
                          default: lines
                          description: '`lines` gives the whole record as one field, `line`, and `bytes` as `bytes`. `json` reads one object a record, and `csv` one row. `regex` gives the named groups of `pattern`.'
                          enum:
                          - lines
                          - json
                          - csv
                          - regex
                          - bytes
                          type: string
                        header:
                          description: 'For `csv`: whether a header names the columns. Without one, `fields` are all the columns, in order. Left out, files have one; other records cannot.'
                          type: boolean
                        optional:
                          description: Fields that are null when a record lacks them. They need not be repeated in `fields`.
                          items:
                            type: string
                          type: array
                        pattern:
                          description: For `regex`, such as `^(?<ip>\S+) (?<status>\d+)`. A record that it does not match is a bad tuple.
                          type: string
                        separator:
                          description: 'For `csv`: the character between columns. Left out, what the header has, or else a comma.'
                          maxLength: 1
                          minLength: 1
                          type: string
                        types:
                          additionalProperties:
                            enum:
                            - string
                            - int
                            - double
                            - decimal
                            - bool
                            type: string
                          description: The type that each of these fields is converted to. Others are text, or have their JSON type. An `optional` one that does not convert and has no digit, such as `-`, is null.
                          type: object
                      type: object
                    eventTime:
                      description: Takes each tuple's time from a field. Left out, windows go by when it was read.
                      properties:
                        advanceWhenIdle:
                          default: false
                          description: Lets time move on with the clock while all input is idle. Otherwise it stands.
                          type: boolean
                        field:
                          description: The field that has the record's time, or a path into one, such as `meta.time`.
                          type: string
                        format:
                          description: A strftime pattern, `unix`, `unixMillis`, `unixMicros` or `unixNanos`. Left out, RFC 3339.
                          type: string
                        idleAfter:
                          description: A file or partition that is caught up and silent for this long stops holding time back. Left out, 1m.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        lag:
                          description: How far a record may be behind the latest of its file or partition. Left out, a finite input may be in any order, and an endless one gets 5s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        maxAhead:
                          description: A time that is further than this past the clock is a bad tuple. Left out, 1h.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        timeZone:
                          description: The zone of times that carry none. Left out, UTC.
                          type: string
                        year:
                          description: 'For a pattern with no year: that of each file''s first record. Left out, a time is the nearest before the file''s modification.'
                          format: int32
                          maximum: 9999.0
                          minimum: 1900.0
                          type: integer
                      required:
                      - field
                      type: object
                    file:
                      description: Reads lines from files.
                      properties:
                        containerLog:
                          description: The files are container logs, as CRI runtimes or Docker write them. A line is then the message in one, joined with its partial ones.
                          type: boolean
                        follow:
                          default: false
                          description: Goes on reading what is added, through rotation and truncation, and never ends.
                          type: boolean
                        multiline:
                          description: Joins lines into one record, as for a stack trace.
                          properties:
                            start:
                              description: A regular expression. A record runs until the next line that it matches.
                              minLength: 1
                              type: string
                          required:
                          - start
                          type: object
                        path:
                          description: A file, a directory or a glob. Every worker must see the same files there.
                          minLength: 1
                          type: string
                      required:
                      - path
                      type: object
                    generate:
                      description: Emits numbers or sample records.
                      properties:
                        count:
                          description: How many tuples, over all tasks. Left out, it never ends.
                          format: int64
                          minimum: 0.0
                          type: integer
                        rate:
                          description: Tuples a second, over all tasks. Left out, as many as the topology takes.
                          format: int64
                          minimum: 1.0
                          type: integer
                        records:
                          description: Records to cycle through `decode`. Left out, it emits `seq`, from 0 to `count` - 1.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      type: object
                    http:
                      description: Takes records or calls from POST requests.
                      properties:
                        calls:
                          default: false
                          description: Makes each request one call, which a `reply` bolt answers. Its tuple has a last field `call`.
                          type: boolean
                        open:
                          default: false
                          description: Lets anyone who can reach the port call it, with no token.
                          type: boolean
                        port:
                          description: The port that takes POST requests. On a cluster, the Service `TOPOLOGY-http` has it.
                          maximum: 65535.0
                          minimum: 1024.0
                          type: integer
                        timeout:
                          description: How long a request waits for its checkpoint or its reply. Left out, 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        token:
                          description: 'What callers must send as `Authorization: Bearer TOKEN`. Give it as `$(NAME)`.'
                          minLength: 1
                          type: string
                      required:
                      - port
                      type: object
                    kafka:
                      description: Reads Kafka topics.
                      properties:
                        brokers:
                          description: '`HOST:PORT`, or several with commas between.'
                          minLength: 1
                          type: string
                        group:
                          description: The consumer group that offsets are committed to. Left out, `gale.NAMESPACE.TOPOLOGY.COMPONENT`.
                          type: string
                        metadata:
                          additionalProperties:
                            enum:
                            - key
                            - topic
                            - partition
                            - offset
                            - timestamp
                            type: string
                          description: Fields to add, in name order, each with a part of the message.
                          type: object
                        properties:
                          additionalProperties:
                            type: string
                          description: librdkafka's settings, such as `security.protocol` and `sasl.password`.
                          type: object
                        start:
                          description: 'Where to start when the checkpoint has no position: `earliest`, `latest` or an RFC 3339 time. Left out, the offsets of a stated `group`, or else `earliest`.'
                          type: string
                        topics:
                          description: All their partitions are read, new ones included.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - brokers
                      - topics
                      type: object
                    keepDownstreamState:
                      description: Allows this spout to lose its position while the bolts after it keep their state. Those bolts then count the records that it reads again a second time.
                      type: boolean
                    node:
                      description: Runs all its executors on this node, where one of the workers is then pinned.
                      maxLength: 253
                      minLength: 1
                      type: string
                    onDataLoss:
                      description: 'For `kafka` and `redis`: what to do when the server has lost records. `fail`, the default, stops the topology. `continue` logs the loss and reads the records that remain.'
                      enum:
                      - fail
                      - continue
                      type: string
                    redis:
                      description: Takes records from a Redis list or stream.
                      properties:
                        field:
                          description: The field of a stream's entries that has the record. Left out, an entry is a JSON object.
                          type: string
                        list:
                          description: The list, which is read from its right end. Producers use `LPUSH`.
                          minLength: 1
                          type: string
                        stream:
                          description: 'In place of `list`: a stream, which is read from its start and left as it is.'
                          minLength: 1
                          type: string
                        url:
                          description: '`redis://HOST:PORT/DB`, or `rediss://` for TLS. Give a password as `redis://:$(NAME)@HOST`.'
                          type: string
                      required:
                      - url
                      type: object
                    replicas:
                      description: 'The number of executors. Left out: one on each worker (under `gale run`, one for each core) for a kind that can split its work, and otherwise 1.'
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    shell:
                      description: A program that speaks Storm's multilang protocol.
                      properties:
                        acks:
                          description: 'For a bolt: `false` if it never acks, so that a tuple is done once it has been read.'
                          type: boolean
                        command:
                          description: The program and its arguments. No shell reads them.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        config:
                          description: Its own settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: Variables beside the worker's own.
                          type: object
                        maxPending:
                          description: 'For a spout: the most tuples with ids that may wait for their ack. Left out, 10,000.'
                          maximum: 4294967295
                          minimum: 1.0
                          type: integer
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The streams that it emits, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: how often a tuple that it fails or dies on is tried again at once. Left out, 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that owes an answer and is silent for this long is replaced. Left out, 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        workingDir:
                          description: Where it starts. Left out, where the worker has.
                          type: string
                      required:
                      - command
                      type: object
                    stateVersion:
                      description: Raising this discards the component's state, once. A lower value than the state has is refused.
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    tasks:
                      description: The number of instances that the executors share. Left out, as many as `replicas`.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of generate, file, redis, kafka, http, shell, custom
                    rule: '(has(self.generate) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.redis) ? 1 : 0) + (has(self.kafka) ? 1 : 0) + (has(self.http) ? 1 : 0) + (has(self.shell) ? 1 : 0) + (has(self.custom) ? 1 : 0) == 1'
                  - message: tasks cannot be fewer than replicas
                    rule: '!has(self.tasks) || !has(self.replicas) || self.tasks >= self.replicas'
                description: The sources of tuples, by name.
                maxProperties: 256
                minProperties: 1
                type: object
              state:
                default: {}
                description: Where checkpoints are kept, and how often they are taken.
                properties:
                  discard:
                    description: Components that the spec no longer has, whose stored state may be dropped.
                    items:
                      type: string
                    type: array
                  interval:
                    default: 1s
                    description: The time between checkpoints.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  restoreFrom:
                    description: The URL of a savepoint that replaces the topology's state. Each URL takes effect once.
                    maxLength: 2048
                    type: string
                  retention:
                    default: Retain
                    description: What happens to the checkpoints and dead letters when the Topology is deleted.
                    enum:
                    - Retain
                    - Delete
                    type: string
                  storageClassName:
                    description: The storage class of the store pod's volume. Left out, the cluster's default.
                    type: string
                  timeout:
                    description: A checkpoint that takes longer than this sets `Degraded`, which names the task that blocks it. Left out, 30s.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  url:
                    description: An object store, such as `s3://bucket/prefix`; the topology's files go under `NAMESPACE/NAME` there. Left out, the chart's `stateUrl`, or else a store pod with a volume.
                    maxLength: 2048
                    type: string
                  volumeSize:
                    default: 10Gi
                    description: The size of the store pod's volume.
                    pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'state.url cannot change, since the checkpoints would stay behind: copy them, then create the Topology anew'
                  rule: has(self.url) == has(oldSelf.url) && (!has(self.url) || self.url == oldSelf.url)
              suspended:
                default: false
                description: Pauses the spouts. Everything else stays up.
                type: boolean
              workers:
                default: {}
                description: The pods that run the topology.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations added to each pod.
                    type: object
                  env:
                    description: As in a container. Connector settings read these as `$(NAME)`.
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          properties:
                            configMapKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              properties:
                                apiVersion:
                                  type: string
                                fieldPath:
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            resourceFieldRef:
                              properties:
                                containerName:
                                  type: string
                                divisor:
                                  x-kubernetes-int-or-string: true
                                resource:
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  envFrom:
                    description: As in a container.
                    items:
                      properties:
                        configMapRef:
                          properties:
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - name
                          type: object
                        prefix:
                          type: string
                        secretRef:
                          properties:
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - name
                          type: object
                      type: object
                    type: array
                  image:
                    description: Any image, into which the operator's own `gale` is brought. Left out, the operator's.
                    type: string
                  imageHasGale:
                    default: false
                    description: The image has a `gale` of its own at `/bin/gale`, as one with `custom` components must.
                    type: boolean
                  imagePullPolicy:
                    description: As in a container.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels added to each pod.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    type: string
                  replicas:
                    default: 1
                    description: How many pods. 0 takes a checkpoint and stops them all. `kubectl scale` sets this.
                    maximum: 1024.0
                    minimum: 0.0
                    type: integer
                  resources:
                    description: As in a container. A worker runs one thread for each CPU that it may use.
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  serviceAccountName:
                    description: The account that workers run as. Left out, the operator makes one.
                    type: string
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                  volumeMounts:
                    description: As in a container.
                    items:
                      properties:
                        mountPath:
                          type: string
                        mountPropagation:
                          type: string
                        name:
                          type: string
                        readOnly:
                          type: boolean
                        recursiveReadOnly:
                          type: string
                        subPath:
                          type: string
                        subPathExpr:
                          type: string
                      required:
                      - mountPath
                      - name
                      type: object
                    type: array
                  volumes:
                    description: As in a pod.
                    items:
                      properties:
                        awsElasticBlockStore:
                          properties:
                            fsType:
                              type: string
                            partition:
                              format: int32
                              type: integer
                            readOnly:
                              type: boolean
                            volumeID:
                              type: string
                          required:
                          - volumeID
                          type: object
                        azureDisk:
                          properties:
                            cachingMode:
                              type: string
                            diskName:
                              type: string
                            diskURI:
                              type: string
                            fsType:
                              type: string
                            kind:
                              type: string
                            readOnly:
                              type: boolean
                          required:
                          - diskName
                          - diskURI
                          type: object
                        azureFile:
                          properties:
                            readOnly:
                              type: boolean
                            secretName:
                              type: string
                            shareName:
                              type: string
                          required:
                          - secretName
                          - shareName
                          type: object
                        cephfs:
                          properties:
                            monitors:
                              items:
                                type: string
                              type: array
                            path:
                              type: string
                            readOnly:
                              type: boolean
                            secretFile:
                              type: string
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            user:
                              type: string
                          required:
                          - monitors
                          type: object
                        cinder:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            volumeID:
                              type: string
                          required:
                          - volumeID
                          type: object
                        configMap:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  key:
                                    type: string
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - name
                          type: object
                        csi:
                          properties:
                            driver:
                              type: string
                            fsType:
                              type: string
                            nodePublishSecretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            readOnly:
                              type: boolean
                            volumeAttributes:
                              additionalProperties:
                                type: string
                              type: object
                          required:
                          - driver
                          type: object
                        downwardAPI:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  fieldRef:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldPath:
                                        type: string
                                    required:
                                    - fieldPath
                                    type: object
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                  resourceFieldRef:
                                    properties:
                                      containerName:
                                        type: string
                                      divisor:
                                        x-kubernetes-int-or-string: true
                                      resource:
                                        type: string
                                    required:
                                    - resource
                                    type: object
                                required:
                                - path
                                type: object
                              type: array
                          type: object
                        emptyDir:
                          properties:
                            medium:
                              type: string
                            sizeLimit:
                              x-kubernetes-int-or-string: true
                          type: object
                        ephemeral:
                          properties:
                            volumeClaimTemplate:
                              properties:
                                metadata:
                                  properties:
                                    annotations:
                                      additionalProperties:
                                        type: string
                                      type: object
                                    creationTimestamp:
                                      format: date-time
                                      type: string
                                    deletionGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    deletionTimestamp:
                                      format: date-time
                                      type: string
                                    finalizers:
                                      items:
                                        type: string
                                      type: array
                                    generateName:
                                      type: string
                                    generation:
                                      format: int64
                                      type: integer
                                    labels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                    managedFields:
                                      items:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldsType:
                                            type: string
                                          fieldsV1:
                                            type: object
                                          manager:
                                            type: string
                                          operation:
                                            type: string
                                          subresource:
                                            type: string
                                          time:
                                            format: date-time
                                            type: string
                                        type: object
                                      type: array
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                    ownerReferences:
                                      items:
                                        properties:
                                          apiVersion:
                                            type: string
                                          blockOwnerDeletion:
                                            type: boolean
                                          controller:
                                            type: boolean
                                          kind:
                                            type: string
                                          name:
                                            type: string
                                          uid:
                                            type: string
                                        required:
                                        - apiVersion
                                        - kind
                                        - name
                                        - uid
                                        type: object
                                      type: array
                                    resourceVersion:
                                      type: string
                                    selfLink:
                                      type: string
                                    uid:
                                      type: string
                                  type: object
                                spec:
                                  properties:
                                    accessModes:
                                      items:
                                        type: string
                                      type: array
                                    dataSource:
                                      properties:
                                        apiGroup:
                                          type: string
                                        kind:
                                          type: string
                                        name:
                                          type: string
                                      required:
                                      - kind
                                      - name
                                      type: object
                                    dataSourceRef:
                                      properties:
                                        apiGroup:
                                          type: string
                                        kind:
                                          type: string
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                      required:
                                      - kind
                                      - name
                                      type: object
                                    resources:
                                      properties:
                                        limits:
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                          type: object
                                        requests:
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                          type: object
                                      type: object
                                    selector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    storageClassName:
                                      type: string
                                    volumeAttributesClassName:
                                      type: string
                                    volumeMode:
                                      type: string
                                    volumeName:
                                      type: string
                                  type: object
                              required:
                              - spec
                              type: object
                          type: object
                        fc:
                          properties:
                            fsType:
                              type: string
                            lun:
                              format: int32
                              type: integer
                            readOnly:
                              type: boolean
                            targetWWNs:
                              items:
                                type: string
                              type: array
                            wwids:
                              items:
                                type: string
                              type: array
                          type: object
                        flexVolume:
                          properties:
                            driver:
                              type: string
                            fsType:
                              type: string
                            options:
                              additionalProperties:
                                type: string
                              type: object
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - driver
                          type: object
                        flocker:
                          properties:
                            datasetName:
                              type: string
                            datasetUUID:
                              type: string
                          type: object
                        gcePersistentDisk:
                          properties:
                            fsType:
                              type: string
                            partition:
                              format: int32
                              type: integer
                            pdName:
                              type: string
                            readOnly:
                              type: boolean
                          required:
                          - pdName
                          type: object
                        gitRepo:
                          properties:
                            directory:
                              type: string
                            repository:
                              type: string
                            revision:
                              type: string
                          required:
                          - repository
                          type: object
                        glusterfs:
                          properties:
                            endpoints:
                              type: string
                            path:
                              type: string
                            readOnly:
                              type: boolean
                          required:
                          - endpoints
                          - path
                          type: object
                        hostPath:
                          properties:
                            path:
                              type: string
                            type:
                              type: string
                          required:
                          - path
                          type: object
                        image:
                          properties:
                            pullPolicy:
                              type: string
                            reference:
                              type: string
                          type: object
                        iscsi:
                          properties:
                            chapAuthDiscovery:
                              type: boolean
                            chapAuthSession:
                              type: boolean
                            fsType:
                              type: string
                            initiatorName:
                              type: string
                            iqn:
                              type: string
                            iscsiInterface:
                              type: string
                            lun:
                              format: int32
                              type: integer
                            portals:
                              items:
                                type: string
                              type: array
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            targetPortal:
                              type: string
                          required:
                          - iqn
                          - lun
                          - targetPortal
                          type: object
                        name:
                          type: string
                        nfs:
                          properties:
                            path:
                              type: string
                            readOnly:
                              type: boolean
                            server:
                              type: string
                          required:
                          - path
                          - server
                          type: object
                        persistentVolumeClaim:
                          properties:
                            claimName:
                              type: string
                            readOnly:
                              type: boolean
                          required:
                          - claimName
                          type: object
                        photonPersistentDisk:
                          properties:
                            fsType:
                              type: string
                            pdID:
                              type: string
                          required:
                          - pdID
                          type: object
                        portworxVolume:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            volumeID:
                              type: string
                          required:
                          - volumeID
                          type: object
                        projected:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            sources:
                              items:
                                properties:
                                  clusterTrustBundle:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                      path:
                                        type: string
                                      signerName:
                                        type: string
                                    required:
                                    - path
                                    type: object
                                  configMap:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                          required:
                                          - key
                                          - path
                                          type: object
                                        type: array
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  downwardAPI:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            fieldRef:
                                              properties:
                                                apiVersion:
                                                  type: string
                                                fieldPath:
                                                  type: string
                                              required:
                                              - fieldPath
                                              type: object
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                            resourceFieldRef:
                                              properties:
                                                containerName:
                                                  type: string
                                                divisor:
                                                  x-kubernetes-int-or-string: true
                                                resource:
                                                  type: string
                                              required:
                                              - resource
                                              type: object
                                          required:
                                          - path
                                          type: object
                                        type: array
                                    type: object
                                  secret:
                                    properties:
                                      items:
                                        items:
                                          properties:
                                            key:
                                              type: string
                                            mode:
                                              format: int32
                                              type: integer
                                            path:
                                              type: string
                                          required:
                                          - key
                                          - path
                                          type: object
                                        type: array
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  serviceAccountToken:
                                    properties:
                                      audience:
                                        type: string
                                      expirationSeconds:
                                        format: int64
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - path
                                    type: object
                                type: object
                              type: array
                          type: object
                        quobyte:
                          properties:
                            group:
                              type: string
                            readOnly:
                              type: boolean
                            registry:
                              type: string
                            tenant:
                              type: string
                            user:
                              type: string
                            volume:
                              type: string
                          required:
                          - registry
                          - volume
                          type: object
                        rbd:
                          properties:
                            fsType:
                              type: string
                            image:
                              type: string
                            keyring:
                              type: string
                            monitors:
                              items:
                                type: string
                              type: array
                            pool:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            user:
                              type: string
                          required:
                          - image
                          - monitors
                          type: object
                        scaleIO:
                          properties:
                            fsType:
                              type: string
                            gateway:
                              type: string
                            protectionDomain:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            sslEnabled:
                              type: boolean
                            storageMode:
                              type: string
                            storagePool:
                              type: string
                            system:
                              type: string
                            volumeName:
                              type: string
                          required:
                          - gateway
                          - secretRef
                          - system
                          type: object
                        secret:
                          properties:
                            defaultMode:
                              format: int32
                              type: integer
                            items:
                              items:
                                properties:
                                  key:
                                    type: string
                                  mode:
                                    format: int32
                                    type: integer
                                  path:
                                    type: string
                                required:
                                - key
                                - path
                                type: object
                              type: array
                            optional:
                              type: boolean
                            secretName:
                              type: string
                          type: object
                        storageos:
                          properties:
                            fsType:
                              type: string
                            readOnly:
                              type: boolean
                            secretRef:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            volumeName:
                              type: string
                            volumeNamespace:
                              type: string
                          type: object
                        vsphereVolume:
                          properties:
                            fsType:
                              type: string
                            storagePolicyID:
                              type: string
                            storagePolicyName:
                              type: string
                            volumePath:
                              type: string
                          required:
                          - volumePath
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                type: object
            required:
            - spouts
            type: object
          status:
            properties:
              conditions:
                description: '`Accepted`: the spec is valid and can take over the stored state. `Ready`: this generation is running, or has completed. `Degraded`: something outside the topology is failing.'
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deadLetters:
                description: Bad tuples that were set aside.
                properties:
                  count:
                    description: How many tuples.
                    minimum: 0.0
                    type: integer
                  replayed:
                    description: The latest `deadLetters.replay` that is done.
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  size:
                    description: How many bytes.
                    minimum: 0.0
                    type: integer
                required:
                - count
                - size
                type: object
              eventTime:
                description: Where event time stands. It is refreshed every few seconds.
                properties:
                  heldBy:
                    description: The input that is furthest behind, unless all are idle.
                    type: string
                  watermark:
                    description: Windows that end by this time have closed.
                    format: date-time
                    type: string
                type: object
              guarantee:
                description: How often each tuple takes effect, if a worker crashes.
                enum:
                - ExactlyOnce
                - AtLeastOnce
                type: string
              guaranteeLimitedBy:
                description: The component that keeps the guarantee from being `ExactlyOnce`.
                type: string
              lastCheckpoint:
                description: The newest checkpoint. It is refreshed every few seconds.
                properties:
                  number:
                    description: Its number in the store.
                    minimum: 0.0
                    type: integer
                  size:
                    description: The bytes that a restore would read.
                    minimum: 0.0
                    type: integer
                  time:
                    description: When it was committed.
                    format: date-time
                    type: string
                  written:
                    description: The bytes that this checkpoint wrote.
                    minimum: 0.0
                    type: integer
                required:
                - number
                - size
                - time
                - written
                type: object
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              phase:
                description: A summary. Programs should read the conditions.
                enum:
                - Invalid
                - Pending
                - Running
                - Rebalancing
                - Recovering
                - Suspended
                - Stopped
                - Completed
                - Deleting
                type: string
              replicas:
                description: The number of workers that run tasks.
                maximum: 4294967295
                minimum: 0.0
                type: integer
              restoredFrom:
                description: The number of the checkpoint that the current run started from, unless it started empty.
                minimum: 0.0
                type: integer
              runningGeneration:
                description: The generation that the workers run. It stays behind while a newer one is refused.
                format: int64
                type: integer
              selector:
                description: The label selector of the worker pods.
                type: string
              store:
                description: Where the checkpoints are, and what loss they survive.
                type: string
              unpublished:
                description: 'After a stop: the sinks whose last output is still only in the checkpoint. The next run publishes it.'
                items:
                  type: string
                type: array
              workers:
                description: Where each task runs.
                items:
                  properties:
                    name:
                      description: The pod's name.
                      type: string
                    node:
                      description: The node that it is on.
                      type: string
                    tasks:
                      additionalProperties:
                        items:
                          maximum: 4294967295
                          minimum: 0.0
                          type: integer
                        type: array
                      description: For each component, the indexes of its tasks here.
                      type: object
                  required:
                  - name
                  - tasks
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Topology
        type: object
        x-kubernetes-validations:
        - message: a name starts with a letter, and has at most 46 lower-case letters, digits and dashes
          rule: self.metadata.name.matches('^[a-z][-a-z0-9]{0,45}$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.workers.replicas
        statusReplicasPath: .status.replicas
      status: {}
