{{- if and .Values.monitoring.enabled (ne .Values.mode "training") }}
{{- $labels := include "ekphra.labels" . | fromYaml }}
{{- $selected := merge (dict) $labels .Values.monitoring.labels | toJson }}
{{- $job := printf "%s/%s" .Release.Namespace .Release.Name }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ $selected }}
spec:
  selector: {matchLabels: {{ toJson $labels }}}
  podMetricsEndpoints:
    - port: http
      authorization: {credentials: {name: {{ include "ekphra.tokenSecret" . | quote }}, key: token}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ $selected }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "$job" $job | replace "$backlog" (toJson .Values.monitoring.backlog) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  ekphra.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
