# Prometheus alerting rules. Workers' series need the labels `namespace` and `topology`, which the PodMonitor adds.
groups:
  - name: gale
    rules:
      - alert: GaleTopologyNotReady
        expr: gale_topology_ready == 0 and gale_topology_workers_wanted > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topology }} does not run its latest spec"
          description: "`gale status {{ $labels.topology }} -n {{ $labels.namespace }}` gives the reason."
      - alert: GaleTopologyDegraded
        expr: gale_topology_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Something that {{ $labels.namespace }}/{{ $labels.topology }} needs is failing"
          description: "`gale status {{ $labels.topology }} -n {{ $labels.namespace }}` says what."
      - alert: GaleWorkersMissing
        expr: gale_topology_workers < gale_topology_workers_wanted
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topology }} has fewer workers than it asks for"
          description: "Add a node, or raise the slots of one."
      - alert: GaleCheckpointsStalled
        expr: |
          time() - max by (namespace, topology) (gale_checkpoint_timestamp_seconds) > 600
          and on (namespace, topology) sum by (namespace, topology) (rate(gale_busy_seconds_total[5m]) + rate(gale_waiting_seconds_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topology }} works, but has taken no checkpoint for 10 minutes"
          description: "Exactly-once sinks publish nothing meanwhile. Look for a stuck bolt or store."
      - alert: GaleBottleneck
        expr: max by (namespace, topology, component) (rate(gale_busy_seconds_total[5m]) + rate(gale_waiting_seconds_total[5m])) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.namespace }}/{{ $labels.topology }} is at its limit"
          description: "`gale status {{ $labels.topology }} -n {{ $labels.namespace }}` gives the cause and the remedy."
      - alert: GaleLagGrowing
        expr: |
          sum by (namespace, topology, component) (deriv(gale_source_lag_records[10m])) > 1
          or sum by (namespace, topology, component) (deriv(gale_source_lag_bytes[10m])) > 100
          or sum by (namespace, topology, component) (deriv(gale_source_lag_seconds[10m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.namespace }}/{{ $labels.topology }} falls behind its source"
          description: "`gale status {{ $labels.topology }} -n {{ $labels.namespace }}` names the bottleneck."
      - alert: GaleRestarting
        expr: max by (namespace, topology) (increase(gale_restarts_total[15m])) > 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topology }} keeps going back to a checkpoint"
          description: "`gale logs` has the causes."
      - alert: GaleDeadLettersGrowing
        expr: sum by (namespace, topology) (delta(gale_dead_letters[15m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.topology }} produces dead letters"
          description: "List them with `gale dead-letters`, fix the cause, and `--replay` them."
      - alert: GalePossibleDataLoss
        # A loss that is found at a restart is already in the first sample of a new pod.
        expr: >-
          increase(gale_possible_data_losses_total[15m]) > 0
          or (gale_possible_data_losses_total > 0 unless gale_possible_data_losses_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.namespace }}/{{ $labels.topology }} may have missed lines of a deleted file"
          description: "Search `gale logs` for `possible data loss`, which names the file and the position."
      - alert: GaleMemoryNearLimit
        expr: gale_memory_used_bytes / gale_memory_limit_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.namespace }}/{{ $labels.topology }} nears its memory limit"
          description: "Add workers, raise the limit, or give large aggregates a `ttl`."
      - alert: GaleOperatorDown
        expr: absent(gale_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No Gale operator is the leader"
          description: "Topologies keep running, but are not updated or repaired."
