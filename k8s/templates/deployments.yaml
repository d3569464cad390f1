{{- $remotes := list }}
{{- range $component, $one := include "ekphra.consumers" . | fromYaml }}
{{- $options := dict "stages" $one.stages "threads" (ceil $one.size.cpus) "device" (ternary "cpu" "cuda" (empty $one.size.gpus)) }}
{{- $replicas := ternary 0 $one.size.minReplicas $.Values.keda.enabled }}
---
{{ include "ekphra.deployment" (dict "root" $ "component" $component "size" $one.size "model" $one.model "options" $options "replicas" $replicas) }}
{{- if eq $.Values.mode "stages" }}
{{- $service := printf "%s-%s-%s" $.Release.Name $one.stages $one.model.fingerprint }}
{{- if eq $one.model.fingerprint $.Values.model.fingerprint }}
{{- $remotes = append $remotes (printf "%s=%s:50051" $one.stages $service) }}
{{- end }}
---
# Headless, so that a gateway takes turns over the pods. It has one model's, so that an upgrade never mixes two.
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  labels: {{- include "ekphra.labels" $ | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "ekphra.component" (list $ $component) | nindent 4 }}
    app.kubernetes.io/version: {{ quote $one.model.fingerprint }}
  ports: [{name: grpc, port: 50051}]
{{- end }}
{{- end }}
{{- if $remotes }}
{{- $options := dict "stages" "none" "remote" (join " " $remotes) "device" "cpu" "threads" 1 "max-queue" 512 }}
---
{{ include "ekphra.deployment" (dict "root" . "component" "gateway" "size" .Values.gateway "model" .Values.model "options" $options "replicas" .Values.gateway.replicas) }}
{{- end }}
