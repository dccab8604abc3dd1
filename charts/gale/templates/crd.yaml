{{- /*
Helm never upgrades what is in a chart's crds/ directory, so this is a template. It is kept on
uninstall, since deleting it would delete every Topology.
*/ -}}
{{- $crd := .Files.Get "files/topologies.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
