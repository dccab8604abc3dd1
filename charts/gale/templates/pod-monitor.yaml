{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gale.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "gale.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  {{- if .Values.namespaces }}
  namespaceSelector: {matchNames: {{ append .Values.namespaces .Release.Namespace | uniq | toJson }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: gale}
  podMetricsEndpoints:
    - port: metrics
      # The operator sets the `namespace` label of each topology's series itself.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_gale_dev_topology], targetLabel: topology}
{{- end }}
