{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $all := include "ekphra.labels" $ | fromYaml }}
{{- $front := include "ekphra.component" (list $ (include "ekphra.front" $)) | fromYaml }}
{{- $head := include "ekphra.component" (list $ "head") | fromYaml }}
{{- $own := list (dict "podSelector" (dict "matchLabels" $all)) }}
{{- /* Ray's replicas listen on ports of their own choosing, so the release's pods may reach each other on any. */}}
{{- $rules := dict "own" (dict "to" $all "from" $own "ports" list) }}
{{- if ne $.Values.mode "training" }}
{{- $_ := set $rules "clients" (dict "to" $front "from" .clients "ports" (list 50051 8080)) }}
{{- $_ := set $rules "monitoring" (dict "to" $all "from" .monitoring "ports" (list 8080)) }}
{{- end }}
{{- if has $.Values.mode (list "ray" "training") }}
{{- $_ := set $rules "kuberay" (dict "to" $head "from" .kuberay "ports" (list 8265 8000)) }}
{{- end }}
{{- range $name, $rule := $rules }}
{{- if $rule.from }}{{/* a rule with no peers would let everyone in */}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{ toJson $all }}
spec:
  podSelector: {matchLabels: {{ toJson $rule.to }}}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $rule.from }}
      {{- with $rule.ports }}
      ports:
        {{- range . }}
        - port: {{ . }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
