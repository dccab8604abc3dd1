{{- $name := include "gale.name" . }}
{{- $labels := include "gale.labels" . }}
{{- /* Each entry has a name suffix, a namespace ("" for cluster scope), and the rules. */}}
{{- $grants := list (list "-nodes" "" "gale.rules.nodes") (list "-leader" .Release.Namespace "gale.rules.leader") }}
{{- range .Values.namespaces | default (list "") }}
{{- $grants = append $grants (list "" . "gale.rules.topologies") }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
{{- range $grants }}
{{- $namespace := index . 1 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $role := printf "%s%s" $name (index . 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
rules: {{- include (index . 2) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels: {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [gale.dev]
    resources: [topologies, topologies/status, topologies/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels: {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [gale.dev]
    resources: [topologies, topologies/scale]
    verbs: [create, update, patch, delete, deletecollection]
