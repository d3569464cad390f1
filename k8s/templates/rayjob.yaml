{{- if eq .Values.mode "training" }}
{{- $training := .Values.training }}
{{- $words := list }}
{{- range $training.arguments }}{{ $words = append $words (toString . | replace "'" `'"'"'` | squote) }}{{ end }}
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
spec:
  entrypoint: {{ printf "ekphra train --ray-address auto --workers %d %s" (int $training.workers) (join " " $words) | quote }}
  submissionMode: HTTPMode # the operator submits it, so no shell but the job's own reads the arguments
  backoffLimit: 2 # a new attempt goes on from the checkpoints on the volume
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    {{- include "ekphra.rayCluster" (dict "root" . "least" $training.workers "most" $training.workers) | nindent 4 }}
{{- end }}
