{{- define "ekphra.labels" -}}
app.kubernetes.io/name: ekphra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "ekphra.component" -}}
{{ include "ekphra.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The component that callers reach. */}}
{{- define "ekphra.front" -}}
{{ ternary "workers" "gateway" (eq .Values.mode "workers") }}
{{- end }}

{{- define "ekphra.tokenSecret" -}}
{{ .Values.tokenSecret | default (print .Release.Name "-token") }}
{{- end }}

{{/* How Kafka is reached, whoever runs it, and the first stage's group and topics. */}}
{{- define "ekphra.kafka" -}}
{{- $kafka := .Values.kafka }}
{{- $name := .Release.Name }}
{{- if $kafka.servers }}
servers: {{ $kafka.servers | quote }}
tls: {{ or $kafka.tls (not (empty $kafka.caSecret)) }}
caSecret: {{ $kafka.caSecret | quote }}
sasl: {{ $kafka.sasl | quote }}
usernameSecret: {{ $kafka.saslSecret | quote }}
passwordSecret: {{ $kafka.saslSecret | quote }}
{{- else }}
servers: {{ $name }}-kafka-bootstrap.{{ .Release.Namespace }}.svc:9093
tls: true
caSecret: {{ $name }}-cluster-ca-cert
sasl: SCRAM-SHA-512
usernameSecret: {{ $name }}-kafka-username
passwordSecret: {{ $name }}-user
{{- end }}
{{- $requests := print $kafka.prefix ".requests" }}
{{- if has $kafka.inputTopic (list "" $requests) }}
group: {{ $kafka.prefix }}.encoder
topics: [{{ $requests }}]
{{- else }}
group: {{ $kafka.prefix }}.encoder.{{ $kafka.inputTopic }}
topics: [{{ $kafka.inputTopic | quote }}, {{ $requests }}.{{ $kafka.inputTopic }}]
{{- end }}
{{- end }}

{{/* Each Deployment that reads Kafka, by component. A draining model keeps every stage but its encoder. */}}
{{- define "ekphra.consumers" -}}
{{- $kafka := include "ekphra.kafka" . | fromYaml }}
{{- $all := dict }}
{{- $first := dict "model" .Values.model "group" $kafka.group "topics" $kafka.topics }}
{{- if eq .Values.mode "workers" }}
{{- $_ := set $all "workers" (merge (dict "stages" "all" "size" .Values.workers) $first) }}
{{- else if eq .Values.mode "stages" }}
{{- $_ := set $all "encoder" (merge (dict "stages" "encoder" "size" .Values.stages.encoder) $first) }}
{{- range $model := prepend .Values.draining .Values.model }}
{{- range $stage, $size := omit $.Values.stages "encoder" }}
{{- $topic := printf "%s.%s.%s" $.Values.kafka.prefix $model.fingerprint $stage }}
{{- $one := dict "stages" $stage "size" $size "model" $model "group" $topic "topics" (list $topic) "handoff" true }}
{{- $_ := set $all (print $stage "-" $model.fingerprint) $one }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}
