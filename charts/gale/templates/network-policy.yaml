{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gale.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gale.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gale.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
{{- end }}
