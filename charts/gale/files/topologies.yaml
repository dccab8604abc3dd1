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
              autoscaling:
                description: Lets the operator choose the number of workers, and the replicas of the components that omit `replicas`, from the measured load. It has no effect under `gale run`.
                properties:
                  maxWorkers:
                    description: The maximum number of workers.
                    maximum: 1024.0
                    minimum: 1.0
                    type: integer
                  minWorkers:
                    default: 1
                    description: The minimum number of workers.
                    maximum: 1024.0
                    minimum: 1.0
                    type: integer
                  mode:
                    default: apply
                    description: '`apply` rebalances the topology. `recommend` only reports each decision in the status and as an event.'
                    enum:
                    - apply
                    - recommend
                    type: string
                  scaleInDelay:
                    default: 5m
                    description: How long the load must stay low before workers or replicas are removed.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  targetLoad:
                    default: 70
                    description: The percentage of each worker's CPU, and of each executor's time, that a decision aims to use.
                    maximum: 90.0
                    minimum: 10.0
                    type: integer
                required:
                - maxWorkers
                type: object
                x-kubernetes-validations:
                - message: maxWorkers must be at least minWorkers
                  rule: self.minWorkers <= self.maxWorkers
              bolts:
                additionalProperties:
                  description: An operator that processes tuples. It has exactly one kind.
                  properties:
                    aggregate:
                      description: 'Computes results for each key: per window, or else as an updating stream.'
                      properties:
                        by:
                          default: []
                          description: The fields of the key. By default, all tuples are one group.
                          items:
                            type: string
                          type: array
                        compute:
                          additionalProperties:
                            type: string
                          description: The results by name, each one of `count()`, `sum(e)`, `min(e)`, `max(e)`, `avg(e)`, `stddev(e)`, `approxPercentile(e, 0.95)`, `first(e)`, `last(e)`, `minBy(e, order)`, `maxBy(e, order)`, `countDistinct(e)`, `approxDistinct(e)` or `list(e)`, where `e` and `order` are CEL expressions. Nulls are skipped.
                          minProperties: 1
                          type: object
                        every:
                          description: The minimum interval between results for a key. By default, results are emitted as soon as the load allows. With a window, it enables early results, as an updating stream with a field `final`.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        ttl:
                          description: Expires a key that has had no tuple for this long. Valid without a window, or with a count window.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: Emits each key's results once per window, after the fields `window_start` and `window_end`.
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                      required:
                      - compute
                      type: object
                    cpu:
                      description: The CPU weight of one executor, such as `500m` or `2`. Heavy executors are placed on different workers.
                      x-kubernetes-int-or-string: true
                    custom:
                      description: Runs a Rust bolt that the worker's binary has registered.
                      properties:
                        concurrency:
                          description: 'For an async bolt: the number of tuples that each task processes concurrently.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delivery:
                          description: The point at which a sink writes its output.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        key:
                          description: 'For a bolt with keyed state or windows: the fields of the key, by which its input is grouped. For a sink: the fields that identify a row, whose updates then arrive in order.'
                          items:
                            type: string
                          type: array
                        name:
                          description: The name under which the component is registered.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timers:
                          description: 'For a bolt with keyed state that sets timers: the maximum delay with which a timer may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a window bolt: the window, as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                      required:
                      - name
                      type: object
                    dedupe:
                      description: Emits the first tuple of each key at once, and drops its duplicates.
                      properties:
                        by:
                          description: The fields in which a duplicate equals the original.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        within:
                          description: A tuple is a duplicate only if its time differs by less than this from that of an emitted one. By default, each key is emitted once and stored forever.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                      required:
                      - by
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
                        escapeFormulas:
                          description: 'For `csv`: whether text that a spreadsheet would run as a formula gets a leading `''`. Defaults to true.'
                          type: boolean
                        format:
                          description: The format of the files that a sink writes.
                          enum:
                          - json
                          - csv
                          - parquet
                          type: string
                        partitionBy:
                          additionalProperties:
                            type: string
                          description: Hive-style `NAME=VALUE` directories, nested in name order, each with a CEL expression for its value.
                          maxProperties: 16
                          type: object
                        path:
                          description: The output directory, as a path or as an `s3://`, `gs://` or `az://` URL. A file appears atomically, and never changes.
                          minLength: 1
                          type: string
                        roll:
                          description: Keeps files open across checkpoints, until they reach a size or an age. This is the default for Parquet and for object stores. Other files are closed at each checkpoint.
                          properties:
                            age:
                              description: The time since the first row. Defaults to 5m.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            size:
                              description: The size of a file's rows before compression, at most 1Gi. Defaults to 128Mi.
                              pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                              type: string
                          type: object
                        types:
                          additionalProperties:
                            type: string
                          description: 'For `parquet`: the types of columns, each `string`, `int`, `uint`, `double`, `bool`, `timestamp`, `bytes`, `json` or `decimal(PRECISION,SCALE)`. By default, a column keeps the type of its first values.'
                          type: object
                      required:
                      - path
                      type: object
                    filter:
                      description: Emits the tuples that satisfy a predicate.
                      properties:
                        where:
                          description: The CEL predicate that a tuple must satisfy.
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
                          description: The columns as `family:qualifier`, each with a CEL expression for its value. Null leaves the cell unchanged.
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        compact:
                          default: false
                          description: Whether the gateway runs with `--compact`.
                          type: boolean
                        delivery:
                          default: exactlyOnce
                          description: The delivery mode, as for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        framed:
                          default: false
                          description: Whether the gateway runs with `--framed`, which `--hsha` and `--nonblocking` imply.
                          type: boolean
                        rowKey:
                          description: The CEL expression for the row key.
                          type: string
                        table:
                          description: The table, as `TABLE` or `NAMESPACE:TABLE`.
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
                    http:
                      description: Sends tuples as POST requests, at least once, with an idempotency key.
                      properties:
                        batchSize:
                          description: The maximum number of tuples in a request. Above 1, each request is a JSON array of bodies. Defaults to 1.
                          maximum: 100000.0
                          minimum: 1.0
                          type: integer
                        body:
                          description: The CEL expression for a tuple's body. Defaults to the tuple as JSON.
                          type: string
                        caFile:
                          description: The file of a private CA, which is then the only one that is trusted.
                          minLength: 1
                          type: string
                        concurrency:
                          description: The maximum number of requests that each task has in flight. Defaults to 8.
                          maximum: 1024.0
                          minimum: 1.0
                          type: integer
                        headers:
                          additionalProperties:
                            type: string
                          description: The headers of each request. Specify a secret as `$(NAME)`. `Content-Type` defaults to `application/json`.
                          type: object
                        key:
                          description: Tuples that are equal in these fields are delivered in order. Defaults to the key of an updating input.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        timeout:
                          description: The time after which a request without a complete response is sent again. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        url:
                          description: The `http://` or `https://` URL that receives the POST requests. Redirects are not followed.
                          type: string
                      required:
                      - url
                      type: object
                    inputs:
                      description: The streams that the bolt subscribes to.
                      items:
                        description: A bolt's subscription to a stream.
                        properties:
                          as:
                            description: 'For a `join`: the output field that holds this input''s tuple, as an object.'
                            type: string
                          deletes:
                            description: The form in which a bolt receives the deletes of an updating stream.
                            enum:
                            - ignore
                            - field
                            type: string
                          fields:
                            description: The fields of the key, for `fields` and `partialKey`.
                            items:
                              type: string
                            minItems: 1
                            type: array
                          from:
                            description: The component that emits the stream.
                            type: string
                          grouping:
                            description: The rule that selects which tasks of a bolt receive a tuple.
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
                            description: 'For a `join`: the fields that must equal those of the other input.'
                            items:
                              type: string
                            minItems: 1
                            type: array
                          name:
                            description: 'For `custom`: the name under which the worker''s binary has registered the grouping, or its name in `java.groupings`.'
                            type: string
                          stream:
                            description: The name of the stream. Defaults to `default`. Every component has an `errors` stream.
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
                    java:
                      description: Runs a bolt of Storm's Java API.
                      properties:
                        class:
                          description: The binary name of the class. Without `object`, its constructor without parameters is called.
                          type: string
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        groupings:
                          additionalProperties:
                            type: string
                          description: 'For a bolt: the `CustomStreamGrouping` of each input with `grouping: custom`, by the input''s `name`. Each is serialized like `object`.'
                          type: object
                        id:
                          description: The component id that Java code sees. Defaults to the component's name.
                          type: string
                        object:
                          description: The component in Java's serialization format, optionally compressed with gzip, in Base64.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        stateful:
                          description: Must be true for a stateful bolt. Each task has its own state, so the number of tasks cannot change while there is any.
                          type: boolean
                        streamIds:
                          additionalProperties:
                            type: string
                          description: The stream ids that Java code sees, for the streams in `outputs` that have another name there.
                          type: object
                      required:
                      - class
                      type: object
                    join:
                      description: Joins the tuples of two inputs that have equal keys.
                      properties:
                        asOf:
                          description: 'Instead of `within`: the `as` name of a versioned input. Each tuple of the other input is joined with the row that its key had at the tuple''s time.'
                          type: string
                        type:
                          default: inner
                          description: '`left` also emits each tuple of the first input that has no match, with null for the second input.'
                          enum:
                          - inner
                          - left
                          type: string
                        window:
                          description: 'Instead of `within`: joins the tuples of each time window.'
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                        within:
                          description: Joins tuples whose timestamps differ by at most this duration.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                      type: object
                    kafka:
                      description: Produces a message for each tuple, at least once.
                      properties:
                        brokers:
                          description: The bootstrap brokers, as for the `kafka` spout.
                          minLength: 1
                          type: string
                        delivery:
                          description: The point at which a sink writes its output.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        encode:
                          description: The format of the value. By default, text and bytes are unchanged, and other values are JSON.
                          properties:
                            format:
                              description: '`avro` and `protobuf` need a `schema`, a `registry`, or both.'
                              enum:
                              - json
                              - avro
                              - protobuf
                              type: string
                            message:
                              description: 'For `protobuf`: the name of the message type. Defaults to the first one in the schema.'
                              minLength: 1
                              type: string
                            registry:
                              description: The URL of a schema registry, as for `decode`. Each record then starts with its schema's id.
                              type: string
                            schema:
                              description: The path of an `.avsc` or `.proto` file, or the text of one. With `registry`, it is registered, and defaults to the latest version of `subject`.
                              minLength: 1
                              type: string
                            subject:
                              description: The subject in the registry. Defaults to `TOPIC-value`.
                              minLength: 1
                              type: string
                          required:
                          - format
                          type: object
                        headers:
                          additionalProperties:
                            type: string
                          description: The header names, each with a CEL expression. Null omits the header.
                          type: object
                        key:
                          description: The CEL expression for the key, which selects the partition as Java's producer does. By default, a message has no key.
                          type: string
                        properties:
                          additionalProperties:
                            type: string
                          description: The librdkafka properties, as for the `kafka` spout.
                          type: object
                        topic:
                          description: The topic, which must exist.
                          minLength: 1
                          type: string
                        transactionalIdPrefix:
                          description: The prefix of the transactional ids and of the consumer groups that `exactlyOnce` uses. Defaults to `gale.`.
                          maxLength: 100
                          minLength: 1
                          type: string
                        value:
                          description: The CEL expression for the value; null produces a tombstone. Defaults to the tuple as JSON.
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                    lookup:
                      description: Adds a field with the result of a Redis or PostgreSQL query for the tuple.
                      properties:
                        cache:
                          description: Caches results, including negative ones. By default, each batch queries the server.
                          properties:
                            size:
                              description: The approximate maximum memory per task. Defaults to 16Mi.
                              pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                              type: string
                            ttl:
                              description: The time for which a cached result is valid.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                          required:
                          - ttl
                          type: object
                        into:
                          description: The name of the field that is added for the result.
                          type: string
                        missing:
                          default: keep
                          description: 'The action when there is no result: `keep` the tuple with null, `drop` it, or make it a bad tuple with `error`.'
                          enum:
                          - keep
                          - drop
                          - error
                          type: string
                        postgres:
                          description: Looks up a row in PostgreSQL.
                          properties:
                            key:
                              additionalProperties:
                                type: string
                              description: The column names, each with a CEL expression for the value to match. At most one row may match.
                              maxProperties: 32
                              minProperties: 1
                              type: object
                            table:
                              description: The table or view. The row is returned as an object.
                              minLength: 1
                              type: string
                            url:
                              description: The server's URL, as for the `postgres` sink.
                              type: string
                          required:
                          - key
                          - table
                          - url
                          type: object
                        redis:
                          description: Looks up a key in Redis.
                          properties:
                            key:
                              description: The CEL expression for the key. A string value is returned as a string, and a hash as an object.
                              type: string
                            url:
                              description: The server's URL, as for the `redis` spout.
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
                          description: The input fields to keep. Defaults to all.
                          items:
                            type: string
                          type: array
                        set:
                          additionalProperties:
                            type: string
                          default: {}
                          description: The fields to compute, each with a CEL expression over the input. Each replaces the field of that name, or is appended in name order.
                          type: object
                      type: object
                    match:
                      description: Emits each sequence of a key's tuples that satisfies the steps, in event-time order.
                      properties:
                        by:
                          default: []
                          description: The fields of the key. All tuples of a match have the same key. By default, all tuples are one sequence.
                          items:
                            type: string
                          type: array
                        contiguity:
                          default: strict
                          description: With `strict`, the tuples of a match are consecutive among those of their key. `relaxed` allows other tuples between them.
                          enum:
                          - strict
                          - relaxed
                          type: string
                        overlap:
                          default: false
                          description: Lets a match start at any tuple after the first of the previous match. By default, it starts after the last.
                          type: boolean
                        partial:
                          default: false
                          description: Also emits each sequence that starts but does not become a match, as a funnel needs. The field `complete` is then true only for matches.
                          type: boolean
                        steps:
                          description: The steps, in the order in which their tuples must occur.
                          items:
                            description: One step of a `match` bolt.
                            properties:
                              absent:
                                default: false
                                description: Requires that no tuple satisfies `where` before the next step. For the last step, that holds until `within` has passed.
                                type: boolean
                              maxTimes:
                                description: The step takes up to this many tuples, until one satisfies a later step. Defaults to `times`.
                                maximum: 1000.0
                                minimum: 1.0
                                type: integer
                              name:
                                description: The output field for the step's tuple, as an object. If the step can take several tuples, it is a list of them.
                                minLength: 1
                                type: string
                              optional:
                                default: false
                                description: Allows a match to omit the step.
                                type: boolean
                              times:
                                description: The number of tuples that the step requires. Defaults to 1.
                                maximum: 1000.0
                                minimum: 1.0
                                type: integer
                              where:
                                description: The CEL predicate that the step's tuples satisfy.
                                type: string
                            required:
                            - name
                            - where
                            type: object
                          maxItems: 32
                          minItems: 1
                          type: array
                        within:
                          description: The maximum duration from the first to the last tuple of a match.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                      required:
                      - steps
                      - within
                      type: object
                    mergeTop:
                      description: Emits the overall `ranking` from the tasks of a `top`.
                      type: object
                    node:
                      description: Runs all the component's executors on this node, to which one of the workers is then pinned.
                      maxLength: 253
                      minLength: 1
                      type: string
                    onDataLoss:
                      description: The policy for data that an external system has lost.
                      enum:
                      - fail
                      - continue
                      type: string
                    parse:
                      description: Decodes a field, as a spout decodes a record.
                      properties:
                        changelog:
                          description: 'On a spout: reads the records as changes to the rows of a table, and emits an updating stream.'
                          properties:
                            format:
                              description: '`debezium` reads Debezium''s change events, and `fields` names the table''s columns. With `upsert`, each record is a row. A Kafka tombstone is a delete.'
                              enum:
                              - debezium
                              - upsert
                              type: string
                            key:
                              description: The fields that identify a row.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            onTruncate:
                              description: The action of a spout on a truncate event.
                              enum:
                              - fail
                              - ignore
                              type: string
                          required:
                          - format
                          - key
                          type: object
                        encoding:
                          description: The character encoding as a WHATWG label, such as `gbk` or `windows-1252`. Defaults to UTF-8, or to the encoding of a file's BOM.
                          type: string
                        field:
                          description: The field to decode. It is dropped, and the decoded fields follow the other input fields.
                          type: string
                        fields:
                          description: The fields to decode. A record that lacks one is a bad tuple. For `regex`, defaults to all groups. For `lines` and `bytes`, the name of the only field. For `json`, `avro`, `protobuf` and `parquet`, `user.id` is a nested field.
                          items:
                            type: string
                          type: array
                        format:
                          default: lines
                          description: '`lines` emits the entire record as the field `line`, and `bytes` as the field `bytes`. `json` decodes one object per record, and `csv` one row. `regex` emits the named groups of `pattern`. `avro` and `protobuf` need a `schema` or a `registry`, except for Avro files. `parquet` is only for files.'
                          enum:
                          - lines
                          - json
                          - csv
                          - regex
                          - bytes
                          - avro
                          - protobuf
                          - parquet
                          type: string
                        header:
                          description: 'For `csv`: whether a header names the columns. Without one, `fields` lists all the columns, in order. Defaults to true for files; other records cannot have a header.'
                          type: boolean
                        message:
                          description: 'For `protobuf`: the name of the message type. Defaults to the one that a record names with `registry`, or else to the first one in `schema`.'
                          minLength: 1
                          type: string
                        optional:
                          description: The fields that are null when a record lacks them. They need not be repeated in `fields`.
                          items:
                            type: string
                          type: array
                        pattern:
                          description: 'For `regex`: the pattern, such as `^(?<ip>\S+) (?<status>\d+)`. A record that it does not match is a bad tuple.'
                          type: string
                        registry:
                          description: 'For `avro` and `protobuf`: the URL of a Confluent-compatible schema registry. Specify a password as `https://USER:$(NAME)@HOST`, and a private CA as `?sslrootcert=FILE`.'
                          type: string
                        schema:
                          description: 'For `avro` and `protobuf`: the path of an `.avsc` or `.proto` file, or the text of one. With `registry`, or for an Avro file, it is the reader''s schema.'
                          minLength: 1
                          type: string
                        separator:
                          description: 'For `csv`: the column separator. Defaults to the one in the header, or else to a comma.'
                          maxLength: 1
                          minLength: 1
                          type: string
                        types:
                          additionalProperties:
                            description: A type that a decoded field is converted to.
                            enum:
                            - string
                            - int
                            - double
                            - decimal
                            - bool
                            type: string
                          description: The type that each of these fields is converted to. Other fields are strings, or have their JSON type. An `optional` field that does not convert and has no digit, such as `-`, is null.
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
                          description: The column names, each with a CEL expression. Defaults to the tuple's fields.
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        delivery:
                          default: exactlyOnce
                          description: The delivery mode, as for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        key:
                          description: The columns of a unique index. A row replaces the one with its key. By default, rows are inserted.
                          items:
                            type: string
                          type: array
                        table:
                          description: The table, as `TABLE` or `SCHEMA.TABLE` in SQL syntax.
                          minLength: 1
                          type: string
                        url:
                          description: The server's URL, as `postgres://USER:$(PASSWORD)@HOST:5432/DATABASE`. `?sslmode=require` makes TLS mandatory, and so does `?sslrootcert=FILE`, which names a private CA.
                          type: string
                      required:
                      - table
                      - url
                      type: object
                    print:
                      description: Writes each tuple to standard output, as one line of JSON.
                      type: object
                    python:
                      description: Runs a Python class.
                      properties:
                        class:
                          description: The class, as `MODULE:NAME`. The module is imported from the working directory, `PYTHONPATH` or the installed packages.
                          type: string
                        concurrency:
                          description: 'For an `AsyncBolt`: the number of tuples that each task processes concurrently. Defaults to 16.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: The environment variables to set in addition to the worker's.
                          type: object
                        interpreter:
                          description: The path or name of the Python interpreter. Defaults to `python3`.
                          type: string
                        key:
                          description: 'For a `KeyedBolt` or `WindowBolt`: the fields of the key, by which its input is grouped.'
                          items:
                            type: string
                          type: array
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that takes longer than this for one batch is replaced. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        timers:
                          description: 'For a `KeyedBolt` that sets timers: the maximum delay with which a timer may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        ttl:
                          description: 'For a `KeyedBolt`: a key''s state and timer are dropped this long after its latest tuple.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a `WindowBolt`: the window, as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                        workingDir:
                          description: The working directory. Defaults to that of the worker.
                          type: string
                      required:
                      - class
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
                          description: The delivery mode, as for the `file` sink.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        fields:
                          additionalProperties:
                            type: string
                          description: 'For `hset` and `xadd`: the field names, each with a CEL expression. Defaults to the tuple''s fields.'
                          maxProperties: 1000
                          minProperties: 1
                          type: object
                        key:
                          description: 'The CEL expression for the key, or for the channel of `publish`. A constant is quoted twice: `"''ranking''"`.'
                          type: string
                        score:
                          description: The CEL expression for the score of `zadd`.
                          type: string
                        ttl:
                          description: Makes the key expire this long after its last write.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        url:
                          description: The server's URL, as for the `redis` spout.
                          type: string
                        value:
                          description: 'The CEL expression for the value: an integer for `incrby`, and the member for `zadd`. Defaults to the tuple as JSON.'
                          type: string
                      required:
                      - command
                      - key
                      - url
                      type: object
                    replicas:
                      description: The number of executors. Defaults to one per worker (under `gale run`, one per core) for a kind that can run in parallel, and to 1 otherwise.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    reply:
                      description: Responds to the `http` call that the tuple derives from.
                      properties:
                        value:
                          description: The CEL expression for the response, which is sent as JSON. Defaults to the tuple without `call`.
                          type: string
                      type: object
                    shell:
                      description: Runs a program that implements Storm's multilang protocol.
                      properties:
                        acks:
                          description: 'For a bolt: `false` if it never acks, so that a tuple is complete once it has been read.'
                          type: boolean
                        command:
                          description: The program and its arguments. They are not interpreted by a shell.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: The environment variables to set in addition to the worker's.
                          type: object
                        maxPending:
                          description: 'For a spout: the maximum number of tuples with ids that may await their ack. Defaults to 10,000.'
                          maximum: 4294967295
                          minimum: 1.0
                          type: integer
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that has a pending request and sends nothing for this long is restarted. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        workingDir:
                          description: The working directory. Defaults to that of the worker.
                          type: string
                      required:
                      - command
                      type: object
                    split:
                      description: Splits a field, and emits one tuple for each element.
                      properties:
                        field:
                          description: The field to split. Null produces no tuples.
                          type: string
                        index:
                          description: The name of a field to append, with the item's index from 0. It becomes part of the key of an updating stream, so that items that disappear are deleted.
                          type: string
                        into:
                          description: The name of the field that replaces `field`.
                          type: string
                        mode:
                          default: whitespace
                          description: '`whitespace` splits a string at whitespace; `words` finds Unicode words, including Chinese, and drops punctuation; `items` splits a list.'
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
                      description: Increasing this discards the component's state, once. A value below that of the stored state is rejected.
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    tasks:
                      description: The number of tasks, which are distributed over the executors. Defaults to `replicas`.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    tick:
                      description: The interval between the ticks of a `java`, `python`, `shell` or `custom` bolt.
                      pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                      type: string
                    top:
                      description: 'Emits `ranking`: the top rows of each group, or else of this task, with ties ordered by key.'
                      properties:
                        by:
                          description: The fields of a group. Each group has its own ranking, which is emitted after these fields. By default, all rows are in one ranking.
                          items:
                            type: string
                          type: array
                        every:
                          description: The minimum interval between rankings. By default, each change is emitted as soon as the load allows.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        key:
                          description: The fields of the key; a newer row replaces the older one with the same key. Defaults to the key of an updating input; on other input, each tuple is then ranked separately.
                          items:
                            type: string
                          type: array
                        limit:
                          description: The number of rows in a ranking.
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        order:
                          description: The direction of a ranking.
                          enum:
                          - descending
                          - ascending
                          type: string
                        orderBy:
                          description: 'The field to rank by: a number, a timestamp or a duration. A row in which it is null is not ranked.'
                          type: string
                      required:
                      - limit
                      - orderBy
                      type: object
                  required:
                  - inputs
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of parse, filter, map, split, aggregate, top, mergeTop, join, dedupe, match, lookup, print, discard, file, redis, kafka, hbase, postgres, http, reply, python, shell, java, custom
                    rule: '(has(self.parse) ? 1 : 0) + (has(self.filter) ? 1 : 0) + (has(self.map) ? 1 : 0) + (has(self.split) ? 1 : 0) + (has(self.aggregate) ? 1 : 0) + (has(self.top) ? 1 : 0) + (has(self.mergeTop) ? 1 : 0) + (has(self.join) ? 1 : 0) + (has(self.dedupe) ? 1 : 0) + (has(self.match) ? 1 : 0) + (has(self.lookup) ? 1 : 0) + (has(self.print) ? 1 : 0) + (has(self.discard) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.redis) ? 1 : 0) + (has(self.kafka) ? 1 : 0) + (has(self.hbase) ? 1 : 0) + (has(self.postgres) ? 1 : 0) + (has(self.http) ? 1 : 0) + (has(self.reply) ? 1 : 0) + (has(self.python) ? 1 : 0) + (has(self.shell) ? 1 : 0) + (has(self.java) ? 1 : 0) + (has(self.custom) ? 1 : 0) == 1'
                  - message: tasks cannot be fewer than replicas
                    rule: '!has(self.tasks) || !has(self.replicas) || self.tasks >= self.replicas'
                default: {}
                description: The operators that process tuples, by name.
                maxProperties: 256
                type: object
              config:
                description: Free-form settings that are passed to every `java`, `python`, `shell` and `custom` component.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deadLetters:
                default: {}
                description: 'The settings for dead letters: bad tuples that no bolt subscribes to.'
                properties:
                  maxSize:
                    default: 1Gi
                    description: When the dead letters reach this size, the spouts pause until some are purged.
                    pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                    type: string
                  replay:
                    description: Increasing this replays the existing dead letters to their components, once. `gale dead-letters --replay` increases it.
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                type: object
              java:
                description: The JVM of the `java` components.
                properties:
                  command:
                    description: The path or name of the Java launcher. Defaults to the one in `JAVA_HOME`, or else to `java`.
                    type: string
                  env:
                    additionalProperties:
                      type: string
                    description: The environment variables to set in addition to the worker's.
                    type: object
                  jar:
                    description: The path of the topology's jar, or `sha256:DIGEST` for one that `gale jar` has uploaded. Its `resources` directory is the working directory of multilang components.
                    type: string
                  libraries:
                    description: 'The locations of the other jars: Storm''s, Gale''s Java host and the topology''s dependencies. They precede `jar` on the class path. `DIRECTORY/*` means all jars in a directory.'
                    items:
                      type: string
                    type: array
                  options:
                    description: The options of the JVM. By default, the heap may use half of the container's memory limit.
                    items:
                      type: string
                    type: array
                  timeout:
                    description: A JVM that is unresponsive for this long, or in which one call of a bolt takes this long, is replaced. Defaults to 2m.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  workerHooks:
                    description: The topology's worker hooks, each serialized like a component's `object`.
                    items:
                      type: string
                    type: array
                required:
                - jar
                type: object
              scheduling:
                default: {}
                description: The assignment of workers to nodes.
                properties:
                  node:
                    description: The node's name, for `pinned`.
                    maxLength: 253
                    minLength: 1
                    type: string
                  strategy:
                    default: balanced
                    description: '`balanced` schedules each worker on the node with the most free slots, `even` on the nodes in round-robin order, and `pinned` on `node`, moving other topologies'' workers if it is full. `kubernetes` leaves the choice to the Kubernetes scheduler, which ignores slots.'
                    enum:
                    - balanced
                    - even
                    - pinned
                    - kubernetes
                    type: string
                type: object
              spouts:
                additionalProperties:
                  description: A source of tuples. It has exactly one kind.
                  properties:
                    cpu:
                      description: The CPU weight of one executor, such as `500m` or `2`. Heavy executors are placed on different workers.
                      x-kubernetes-int-or-string: true
                    custom:
                      description: Runs a Rust spout that the worker's binary has registered.
                      properties:
                        concurrency:
                          description: 'For an async bolt: the number of tuples that each task processes concurrently.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        delivery:
                          description: The point at which a sink writes its output.
                          enum:
                          - exactlyOnce
                          - immediate
                          type: string
                        key:
                          description: 'For a bolt with keyed state or windows: the fields of the key, by which its input is grouped. For a sink: the fields that identify a row, whose updates then arrive in order.'
                          items:
                            type: string
                          type: array
                        name:
                          description: The name under which the component is registered.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timers:
                          description: 'For a bolt with keyed state that sets timers: the maximum delay with which a timer may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a window bolt: the window, as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                      required:
                      - name
                      type: object
                    decode:
                      description: The settings for decoding a record into a tuple. Defaults to `lines`.
                      properties:
                        changelog:
                          description: 'On a spout: reads the records as changes to the rows of a table, and emits an updating stream.'
                          properties:
                            format:
                              description: '`debezium` reads Debezium''s change events, and `fields` names the table''s columns. With `upsert`, each record is a row. A Kafka tombstone is a delete.'
                              enum:
                              - debezium
                              - upsert
                              type: string
                            key:
                              description: The fields that identify a row.
                              items:
                                type: string
                              minItems: 1
                              type: array
                            onTruncate:
                              description: The action of a spout on a truncate event.
                              enum:
                              - fail
                              - ignore
                              type: string
                          required:
                          - format
                          - key
                          type: object
                        encoding:
                          description: The character encoding as a WHATWG label, such as `gbk` or `windows-1252`. Defaults to UTF-8, or to the encoding of a file's BOM.
                          type: string
                        fields:
                          description: The fields to decode. A record that lacks one is a bad tuple. For `regex`, defaults to all groups. For `lines` and `bytes`, the name of the only field. For `json`, `avro`, `protobuf` and `parquet`, `user.id` is a nested field.
                          items:
                            type: string
                          type: array
                        format:
                          default: lines
                          description: '`lines` emits the entire record as the field `line`, and `bytes` as the field `bytes`. `json` decodes one object per record, and `csv` one row. `regex` emits the named groups of `pattern`. `avro` and `protobuf` need a `schema` or a `registry`, except for Avro files. `parquet` is only for files.'
                          enum:
                          - lines
                          - json
                          - csv
                          - regex
                          - bytes
                          - avro
                          - protobuf
                          - parquet
                          type: string
                        header:
                          description: 'For `csv`: whether a header names the columns. Without one, `fields` lists all the columns, in order. Defaults to true for files; other records cannot have a header.'
                          type: boolean
                        message:
                          description: 'For `protobuf`: the name of the message type. Defaults to the one that a record names with `registry`, or else to the first one in `schema`.'
                          minLength: 1
                          type: string
                        optional:
                          description: The fields that are null when a record lacks them. They need not be repeated in `fields`.
                          items:
                            type: string
                          type: array
                        pattern:
                          description: 'For `regex`: the pattern, such as `^(?<ip>\S+) (?<status>\d+)`. A record that it does not match is a bad tuple.'
                          type: string
                        registry:
                          description: 'For `avro` and `protobuf`: the URL of a Confluent-compatible schema registry. Specify a password as `https://USER:$(NAME)@HOST`, and a private CA as `?sslrootcert=FILE`.'
                          type: string
                        schema:
                          description: 'For `avro` and `protobuf`: the path of an `.avsc` or `.proto` file, or the text of one. With `registry`, or for an Avro file, it is the reader''s schema.'
                          minLength: 1
                          type: string
                        separator:
                          description: 'For `csv`: the column separator. Defaults to the one in the header, or else to a comma.'
                          maxLength: 1
                          minLength: 1
                          type: string
                        types:
                          additionalProperties:
                            description: A type that a decoded field is converted to.
                            enum:
                            - string
                            - int
                            - double
                            - decimal
                            - bool
                            type: string
                          description: The type that each of these fields is converted to. Other fields are strings, or have their JSON type. An `optional` field that does not convert and has no digit, such as `-`, is null.
                          type: object
                      type: object
                    eventTime:
                      description: Takes each tuple's timestamp from a field. By default, windows use the time at which it was read.
                      properties:
                        advanceWhenIdle:
                          default: false
                          description: Advances the watermark with the system clock while all input is idle. Otherwise it does not advance.
                          type: boolean
                        field:
                          description: The field that contains the record's timestamp, or a path into one, such as `meta.time`.
                          type: string
                        format:
                          description: 'The timestamp format: a strftime pattern, `unix`, `unixMillis`, `unixMicros` or `unixNanos`. Defaults to RFC 3339.'
                          type: string
                        idleAfter:
                          description: A file or partition that is caught up and has had no record for this long is idle, and no longer limits the watermark. Defaults to 1m.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        lag:
                          description: The maximum duration by which a record may be behind the latest one of its file or partition. By default, a bounded input may be in any order, and an unbounded one gets 5s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        maxAhead:
                          description: A record whose timestamp is further than this ahead of the system clock is a bad tuple. Defaults to 1h.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        timeZone:
                          description: The time zone of timestamps that have none. Defaults to UTC.
                          type: string
                        year:
                          description: 'For a pattern without a year: the year of each file''s first record. By default, a timestamp is the latest one before the file''s modification time.'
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
                          description: Whether the files are container logs, as CRI runtimes or Docker write them. A line is then the message of one log entry, joined with its partial entries.
                          type: boolean
                        follow:
                          default: false
                          description: Keeps reading appended data, across rotation and truncation, and never ends.
                          type: boolean
                        multiline:
                          description: Joins lines into one record, as for a stack trace.
                          properties:
                            start:
                              description: A regular expression that matches the first line of a record. A record ends before the next line that matches.
                              minLength: 1
                              type: string
                          required:
                          - start
                          type: object
                        path:
                          description: A file, a directory or a glob, as a path at which every worker sees the same files, or as an `s3://`, `gs://` or `az://` URL.
                          minLength: 1
                          type: string
                      required:
                      - path
                      type: object
                    generate:
                      description: Emits numbers or sample records.
                      properties:
                        count:
                          description: The number of tuples, over all tasks. By default, the spout is unbounded.
                          format: int64
                          minimum: 0.0
                          type: integer
                        rate:
                          description: The number of tuples per second, over all tasks. By default, only backpressure limits the rate.
                          format: int64
                          minimum: 1.0
                          type: integer
                        records:
                          description: The records to emit cyclically through `decode`. By default, the spout emits `seq`, from 0 to `count` - 1.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      type: object
                    http:
                      description: Receives records or calls as POST requests.
                      properties:
                        calls:
                          default: false
                          description: Makes each request one call, to which a `reply` bolt responds. Its tuple has a last field `call`.
                          type: boolean
                        open:
                          default: false
                          description: Allows any client that can reach the port to call it without a token.
                          type: boolean
                        port:
                          description: The port that accepts POST requests. On a cluster, the Service `TOPOLOGY-http` exposes it.
                          maximum: 65535.0
                          minimum: 1024.0
                          type: integer
                        timeout:
                          description: The maximum time that a request waits for its checkpoint or its reply. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        token:
                          description: 'The token that clients must send as `Authorization: Bearer TOKEN`. Specify it as `$(NAME)`.'
                          minLength: 1
                          type: string
                      required:
                      - port
                      type: object
                    java:
                      description: Runs a spout of Storm's Java API.
                      properties:
                        class:
                          description: The binary name of the class. Without `object`, its constructor without parameters is called.
                          type: string
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        groupings:
                          additionalProperties:
                            type: string
                          description: 'For a bolt: the `CustomStreamGrouping` of each input with `grouping: custom`, by the input''s `name`. Each is serialized like `object`.'
                          type: object
                        id:
                          description: The component id that Java code sees. Defaults to the component's name.
                          type: string
                        object:
                          description: The component in Java's serialization format, optionally compressed with gzip, in Base64.
                          type: string
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        stateful:
                          description: Must be true for a stateful bolt. Each task has its own state, so the number of tasks cannot change while there is any.
                          type: boolean
                        streamIds:
                          additionalProperties:
                            type: string
                          description: The stream ids that Java code sees, for the streams in `outputs` that have another name there.
                          type: object
                      required:
                      - class
                      type: object
                    kafka:
                      description: Reads Kafka topics.
                      properties:
                        brokers:
                          description: The bootstrap brokers, as a comma-separated list of `HOST:PORT`.
                          minLength: 1
                          type: string
                        group:
                          description: The consumer group that offsets are committed to. Defaults to `gale.NAMESPACE.TOPOLOGY.COMPONENT`.
                          type: string
                        metadata:
                          additionalProperties:
                            description: An attribute of a Kafka message that can be emitted as a field.
                            enum:
                            - key
                            - topic
                            - partition
                            - offset
                            - timestamp
                            - headers
                            type: string
                          description: The fields to append, in name order, each with an attribute of the message.
                          type: object
                        properties:
                          additionalProperties:
                            type: string
                          description: The librdkafka properties, such as `security.protocol` and `sasl.password`.
                          type: object
                        start:
                          description: 'The start position when the checkpoint has none: `earliest`, `latest` or an RFC 3339 time. Defaults to the offsets of an explicit `group`, or else to `earliest`.'
                          type: string
                        topicPattern:
                          description: 'Instead of `topics`: a regular expression that matches the whole name of each topic to read. A topic that is created later is read from its beginning.'
                          minLength: 1
                          type: string
                        topics:
                          description: The topics to read. All their partitions are read, including new ones.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - brokers
                      type: object
                    keepDownstreamState:
                      description: Allows this spout to lose its position while the downstream bolts keep their state. Those bolts then count the records that it reads again a second time.
                      type: boolean
                    node:
                      description: Runs all the component's executors on this node, to which one of the workers is then pinned.
                      maxLength: 253
                      minLength: 1
                      type: string
                    onDataLoss:
                      description: The policy for data that an external system has lost.
                      enum:
                      - fail
                      - continue
                      type: string
                    postgres:
                      description: Reads PostgreSQL tables and then their changes, as updating streams.
                      properties:
                        slot:
                          description: The name of the replication slot and of the publication, which Gale creates. The slot retains the server's write-ahead log until it is dropped, even after the topology is deleted.
                          maxLength: 63
                          minLength: 1
                          type: string
                        tables:
                          description: The tables to read. Each is one updating stream.
                          items:
                            description: A table that a `postgres` spout reads.
                            properties:
                              fields:
                                description: The columns to emit. After a change to them, the table is read again.
                                items:
                                  type: string
                                maxItems: 1600
                                minItems: 1
                                type: array
                              key:
                                description: The fields that identify a row, which are usually the primary key.
                                items:
                                  type: string
                                maxItems: 32
                                minItems: 1
                                type: array
                              name:
                                description: The table, as `TABLE` or `SCHEMA.TABLE` in SQL syntax.
                                minLength: 1
                                type: string
                              stream:
                                description: The stream that the rows are emitted on. Defaults to `default`.
                                minLength: 1
                                type: string
                            required:
                            - fields
                            - key
                            - name
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        url:
                          description: The server's URL, as for the `postgres` sink. Its user needs the attribute `REPLICATION`.
                          type: string
                      required:
                      - slot
                      - tables
                      - url
                      type: object
                    python:
                      description: Runs a Python class.
                      properties:
                        class:
                          description: The class, as `MODULE:NAME`. The module is imported from the working directory, `PYTHONPATH` or the installed packages.
                          type: string
                        concurrency:
                          description: 'For an `AsyncBolt`: the number of tuples that each task processes concurrently. Defaults to 16.'
                          maximum: 10000.0
                          minimum: 1.0
                          type: integer
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: The environment variables to set in addition to the worker's.
                          type: object
                        interpreter:
                          description: The path or name of the Python interpreter. Defaults to `python3`.
                          type: string
                        key:
                          description: 'For a `KeyedBolt` or `WindowBolt`: the fields of the key, by which its input is grouped.'
                          items:
                            type: string
                          type: array
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that takes longer than this for one batch is replaced. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        timers:
                          description: 'For a `KeyedBolt` that sets timers: the maximum delay with which a timer may fire.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        ttl:
                          description: 'For a `KeyedBolt`: a key''s state and timer are dropped this long after its latest tuple.'
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        window:
                          description: 'For a `WindowBolt`: the window, as for an `aggregate`.'
                          properties:
                            gap:
                              description: 'Instead of `length`: a key''s window is a session, which ends after this long without a tuple.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                              type: string
                            length:
                              description: 'The length of each window: a duration, or a count such as `100 tuples`.'
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            slide:
                              description: The distance between the starts of consecutive windows, in the same unit. Defaults to `length`.
                              pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms| tuples| tuple)$
                              type: string
                            timeZone:
                              description: The time zone in which time windows are aligned to the Unix epoch. Defaults to UTC.
                              type: string
                          type: object
                        workingDir:
                          description: The working directory. Defaults to that of the worker.
                          type: string
                      required:
                      - class
                      type: object
                    redis:
                      description: Reads records from a Redis list or stream.
                      properties:
                        field:
                          description: The field of a stream's entries that contains the record. By default, an entry is decoded as a JSON object.
                          type: string
                        list:
                          description: The list, which is read from its right end. Producers use `LPUSH`.
                          minLength: 1
                          type: string
                        stream:
                          description: 'Instead of `list`: a stream, which is read from its start and not modified.'
                          minLength: 1
                          type: string
                        url:
                          description: The server's URL, as `redis://HOST:PORT/DB`, or `rediss://` for TLS. Specify a password as `redis://:$(NAME)@HOST`, and a private CA as `?sslrootcert=FILE`.
                          type: string
                      required:
                      - url
                      type: object
                    replicas:
                      description: The number of executors. Defaults to one per worker (under `gale run`, one per core) for a kind that can run in parallel, and to 1 otherwise.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                    shell:
                      description: Runs a program that implements Storm's multilang protocol.
                      properties:
                        acks:
                          description: 'For a bolt: `false` if it never acks, so that a tuple is complete once it has been read.'
                          type: boolean
                        command:
                          description: The program and its arguments. They are not interpreted by a shell.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        config:
                          description: The component's settings, which override the topology's `config`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        env:
                          additionalProperties:
                            type: string
                          description: The environment variables to set in addition to the worker's.
                          type: object
                        maxPending:
                          description: 'For a spout: the maximum number of tuples with ids that may await their ack. Defaults to 10,000.'
                          maximum: 4294967295
                          minimum: 1.0
                          type: integer
                        outputs:
                          additionalProperties:
                            items:
                              type: string
                            type: array
                          default: {}
                          description: The output streams, each with its fields.
                          type: object
                        retries:
                          description: 'For a bolt: the number of immediate retries of a tuple that it fails or crashes on. Defaults to 2. With 0, a series of failures is not treated as an outage.'
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        timeout:
                          description: A process that has a pending request and sends nothing for this long is restarted. Defaults to 30s.
                          pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                          type: string
                        workingDir:
                          description: The working directory. Defaults to that of the worker.
                          type: string
                      required:
                      - command
                      type: object
                    stateVersion:
                      description: Increasing this discards the component's state, once. A value below that of the stored state is rejected.
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    tasks:
                      description: The number of tasks, which are distributed over the executors. Defaults to `replicas`.
                      maximum: 1024.0
                      minimum: 1.0
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of generate, file, redis, kafka, http, postgres, python, shell, java, custom
                    rule: '(has(self.generate) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.redis) ? 1 : 0) + (has(self.kafka) ? 1 : 0) + (has(self.http) ? 1 : 0) + (has(self.postgres) ? 1 : 0) + (has(self.python) ? 1 : 0) + (has(self.shell) ? 1 : 0) + (has(self.java) ? 1 : 0) + (has(self.custom) ? 1 : 0) == 1'
                  - message: tasks cannot be fewer than replicas
                    rule: '!has(self.tasks) || !has(self.replicas) || self.tasks >= self.replicas'
                description: The sources of tuples, by name.
                maxProperties: 256
                minProperties: 1
                type: object
              state:
                default: {}
                description: The location and the interval of checkpoints.
                properties:
                  discard:
                    description: The components that were removed from the spec, and whose stored state may be discarded.
                    items:
                      type: string
                    type: array
                  interval:
                    default: 1s
                    description: The interval between checkpoints.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  memoryBudget:
                    description: The memory that each worker may use for keyed state, at least 1Mi. The state that exceeds it is kept on the worker's local disk. Defaults to half of the worker's memory limit, or else to a quarter of the machine's memory; the workers of one `gale run` share that default.
                    pattern: ^[1-9][0-9]{0,5}(Ti|Gi|Mi|Ki)$
                    type: string
                  restoreFrom:
                    description: The URL of a savepoint that replaces the topology's state. Each URL takes effect once.
                    maxLength: 2048
                    type: string
                  retention:
                    default: Retain
                    description: Whether the checkpoints and dead letters are retained or deleted when the Topology is deleted.
                    enum:
                    - Retain
                    - Delete
                    type: string
                  storageClassName:
                    description: The storage class of the store pod's volume. Defaults to the cluster's default class.
                    type: string
                  storePod:
                    description: The settings of the store pod, which a topology has unless it uses an object store.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The annotations that are added to the pod.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: The labels that are added to the pod.
                        type: object
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: The pod's `nodeSelector`.
                        type: object
                      priorityClassName:
                        description: The pod's `priorityClassName`. Defaults to that of the workers.
                        type: string
                      tolerations:
                        description: The pod's `tolerations`. Defaults to those of the workers.
                        items:
                          description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                              type: string
                            operator:
                              description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    type: object
                  timeout:
                    description: A checkpoint that takes longer than this sets `Degraded`, which names the task that blocks it. Defaults to 30s.
                    pattern: ^[1-9][0-9]{0,5}(d|h|m|s|ms)$
                    type: string
                  url:
                    description: An object store, such as `s3://bucket/prefix`; the topology's files are under `NAMESPACE/NAME` in it. Defaults to the chart's `stateUrl`, or else to a store pod with a volume.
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
                description: Pauses the spouts. The workers and the bolts keep running.
                type: boolean
              workers:
                default: {}
                description: The pods that run the topology.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: The annotations that are added to each pod.
                    type: object
                  env:
                    description: The container's `env`. Connector settings refer to these variables as `$(NAME)`.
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
                    description: The container's `envFrom`.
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
                    description: Any container image; the operator's own `gale` binary is copied into the pod. Defaults to the operator's image.
                    type: string
                  imageHasGale:
                    default: false
                    description: Whether the image has its own `gale` at `/bin/gale`, which `custom` components require.
                    type: boolean
                  imagePullPolicy:
                    description: A container's image pull policy.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imagePullSecrets:
                    description: The pod's `imagePullSecrets`.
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
                    description: The labels that are added to each pod.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The pod's `nodeSelector`.
                    type: object
                  priorityClassName:
                    description: The pod's `priorityClassName`.
                    type: string
                  replicas:
                    default: 1
                    description: The number of pods. 0 takes a checkpoint and stops them all. `kubectl scale` sets this.
                    maximum: 1024.0
                    minimum: 0.0
                    type: integer
                  resources:
                    description: The container's `resources`. A worker runs one thread for each CPU that it may use.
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
                    description: The service account of the workers. By default, the operator creates one.
                    type: string
                  tolerations:
                    description: The pod's `tolerations`.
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
                    description: The container's `volumeMounts`.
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
                    description: The pod's `volumes`.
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
            description: The observed state of a topology.
            properties:
              autoscaling:
                description: The autoscaler's current decision or recommendation.
                properties:
                  lastDecision:
                    description: The latest change of `workers` or `replicas`.
                    properties:
                      direction:
                        description: Whether the decision added or removed capacity.
                        enum:
                        - Out
                        - In
                        type: string
                      message:
                        description: The changes, and the measurements that caused them.
                        type: string
                      time:
                        description: The time of the decision.
                        format: date-time
                        type: string
                    required:
                    - direction
                    - message
                    - time
                    type: object
                  limitedBy:
                    description: The reason why the autoscaler does not add the capacity that the input needs.
                    type: string
                  mode:
                    description: Whether `workers` and `replicas` are applied, or only recommended.
                    enum:
                    - apply
                    - recommend
                    type: string
                  replicas:
                    additionalProperties:
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    description: The number of executors of each component for which it differs from the default.
                    type: object
                  workers:
                    description: The number of workers.
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                required:
                - mode
                - workers
                type: object
              conditions:
                description: '`Accepted`: the spec is valid and compatible with the stored state. `Ready`: this generation is running, or has completed. `Degraded`: an external dependency of the topology is failing.'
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
                description: The totals of the bad tuples that are stored as dead letters.
                properties:
                  count:
                    description: The number of dead letters.
                    minimum: 0.0
                    type: integer
                  replayed:
                    description: The latest value of `deadLetters.replay` whose replay has completed.
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  size:
                    description: The size of the dead letters, in bytes.
                    minimum: 0.0
                    type: integer
                required:
                - count
                - size
                type: object
              eventTime:
                description: The progress of event time. It is refreshed every few seconds.
                properties:
                  heldBy:
                    description: The input with the lowest watermark. It is absent if all inputs are idle.
                    type: string
                  watermark:
                    description: The watermark. Windows that end at or before this time have closed.
                    format: date-time
                    type: string
                type: object
              guarantee:
                description: The delivery guarantee of a topology.
                enum:
                - ExactlyOnce
                - AtLeastOnce
                type: string
              guaranteeLimitedBy:
                description: The component that prevents the guarantee `ExactlyOnce`.
                type: string
              lastCheckpoint:
                description: The latest checkpoint. It is refreshed every few seconds.
                properties:
                  number:
                    description: The checkpoint's number in the store.
                    minimum: 0.0
                    type: integer
                  size:
                    description: The number of bytes that a restore would read.
                    minimum: 0.0
                    type: integer
                  time:
                    description: The time at which the checkpoint was committed.
                    format: date-time
                    type: string
                  written:
                    description: The number of bytes that this checkpoint wrote.
                    minimum: 0.0
                    type: integer
                required:
                - number
                - size
                - time
                - written
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                description: The lifecycle phase of a topology.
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
                description: The number of the checkpoint that the current run was restored from. It is absent if the run started without state.
                minimum: 0.0
                type: integer
              runningGeneration:
                description: The generation that the workers run. It does not advance while a newer one is rejected.
                format: int64
                type: integer
              selector:
                description: The label selector of the worker pods.
                type: string
              store:
                description: The location of the checkpoints, and the failures that they survive.
                type: string
              unpublished:
                description: 'After a stop: the sinks whose last output is still only in the checkpoint. The next run publishes it.'
                items:
                  type: string
                type: array
              workers:
                description: The tasks that each worker runs.
                items:
                  description: The tasks of one worker.
                  properties:
                    name:
                      description: The pod's name.
                      type: string
                    node:
                      description: The pod's node.
                      type: string
                    tasks:
                      additionalProperties:
                        items:
                          maximum: 4294967295
                          minimum: 0.0
                          type: integer
                        type: array
                      description: The indexes of the worker's tasks, by component name.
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
        - message: the name must start with a letter, and have at most 46 lower-case letters, digits and dashes
          rule: self.metadata.name.matches('^[a-z][-a-z0-9]{0,45}$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.workers.replicas
        statusReplicasPath: .status.replicas
      status: {}
