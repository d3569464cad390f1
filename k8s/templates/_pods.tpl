{{- define "ekphra.podSecurity" -}}
runAsNonRoot: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "ekphra.containerSecurity" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "ekphra.pod" -}}
enableServiceLinks: false # a Service named ekphra would set EKPHRA_PORT
terminationGracePeriodSeconds: {{ add 25 (dig "drain-seconds" 20 .Values.options) }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  {{- include "ekphra.podSecurity" . | nindent 2 }}
  runAsUser: 10001
  fsGroup: 10001
volumes:
  - {name: tmp, emptyDir: {}}
  {{- $kafka := include "ekphra.kafka" . | fromYaml }}
  {{- if eq .Values.mode "training" }}
  - {name: data, persistentVolumeClaim: {claimName: {{ .Values.training.claim | quote }}}}
  {{- else if $kafka.caSecret }}
  - {name: kafka-ca, secret: {secretName: {{ $kafka.caSecret | quote }}, items: [{key: ca.crt, path: ca.crt}]}}
  {{- end }}
{{- end }}

{{/* For a pod that has no business with the Kubernetes API. */}}
{{- define "ekphra.account" -}}
serviceAccountName: {{ .Release.Name }}
automountServiceAccountToken: false
{{- end }}

{{/* What every container has. Takes root, size and, for another image than the release's, tag. */}}
{{- define "ekphra.container" -}}
{{- $values := .root.Values -}}
name: ekphra
image: {{ print $values.image.repository ":" (.tag | default $values.image.tag) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext:
  {{- include "ekphra.containerSecurity" . | nindent 2 }}
  readOnlyRootFilesystem: true
resources:
  requests: {cpu: {{ .size.cpus | quote }}, memory: {{ .size.memory }}}
  limits:
    memory: {{ .size.memoryLimit }}
    {{- with .size.gpus }}
    nvidia.com/gpu: {{ . }}
    {{- end }}
{{- with $values.envSecrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if eq $values.mode "training" }}
  - {name: data, mountPath: /data}
  {{- else if (include "ekphra.kafka" .root | fromYaml).caSecret }}
  - {name: kafka-ca, mountPath: /etc/kafka, readOnly: true}
  {{- end }}
{{- end }}

{{/* The rest of a container that runs `ekphra serve`. Takes root, model, options and, on Ray, rayMetrics. */}}
{{- define "ekphra.server" -}}
{{- $values := .root.Values }}
{{- $kafka := include "ekphra.kafka" .root | fromYaml }}
{{- $options := dict "host" "0.0.0.0" "port" 50051 "http-port" 8080 "kafka" $kafka.servers "kafka-tls" $kafka.tls }}
{{- $_ := set $options "model" (print .model.name "@" .model.fingerprint) }}
{{- $_ := set $options "kafka-ca" (ternary "" "/etc/kafka/ca.crt" (empty $kafka.caSecret)) }}
{{- $_ := set $options "kafka-sasl" $kafka.sasl }}
{{- $_ := set $options "create-topics" (not (empty $values.kafka.servers)) }}
{{- $_ := set $options "partitions" $values.kafka.partitions }}
{{- $_ := set $options "topic-prefix" $values.kafka.prefix }}
{{- $_ := set $options "input-topic" $values.kafka.inputTopic }}
{{- $_ := set $options "output-topic" $values.kafka.outputTopic }}
{{- with $values.largerModel }}
{{- if .url }}
{{- $_ := set $options (ternary "decoder" "escalate" (eq .use "always")) (print .url "#" .name | trimSuffix "#") }}
{{- end }}
{{- end -}}
env:
  - {name: EKPHRA_TOKEN, valueFrom: {secretKeyRef: {name: {{ include "ekphra.tokenSecret" .root | quote }}, key: token}}}
  {{- if $kafka.sasl }}
  - {name: EKPHRA_KAFKA_USERNAME, valueFrom: {secretKeyRef: {name: {{ quote $kafka.usernameSecret }}, key: username}}}
  - {name: EKPHRA_KAFKA_PASSWORD, valueFrom: {secretKeyRef: {name: {{ quote $kafka.passwordSecret }}, key: password}}}
  {{- end }}
  {{- if eq $kafka.sasl "OAUTHBEARER" }}
  - {name: EKPHRA_KAFKA_OAUTH_URL, valueFrom: {secretKeyRef: {name: {{ quote $kafka.passwordSecret }}, key: tokenUrl}}}
  - {name: EKPHRA_KAFKA_OAUTH_SCOPE, valueFrom: {secretKeyRef: {name: {{ quote $kafka.passwordSecret }}, key: scope}}}
  {{- end }}
  {{- with $values.largerModel.keySecret }}
  - {name: EKPHRA_VLM_KEY, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: key}}}
  {{- end }}
  {{- range $name, $value := mustMergeOverwrite $options .options $values.options }}
  {{- with ternary $value (toJson $value) (kindIs "string" $value) }}
  - {name: EKPHRA_{{ upper $name | replace "-" "_" }}, value: {{ replace "$" "$$" . | quote }}}
  {{- end }}
  {{- end }}
ports:
  - {name: grpc, containerPort: 50051}
  - {name: http, containerPort: 8080}
  {{- with .rayMetrics }}
  - {name: metrics, containerPort: {{ . }}} # or KubeRay adds one of this name, at 8080
  {{- end }}
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 300}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
lifecycle: {preStop: {sleep: {seconds: 5}}} # while the Service stops sending calls here
{{- end }}

{{/* Takes root, component, size, model, options and, unless KEDA owns the number, replicas. */}}
{{- define "ekphra.deployment" -}}
{{- $labels := include "ekphra.component" (list .root .component) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .root.Release.Name }}-{{ .component }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- with .replicas }}
  replicas: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
        app.kubernetes.io/version: {{ quote .model.fingerprint }}
    spec:
      {{- include "ekphra.pod" .root | nindent 6 }}
      {{- include "ekphra.account" .root | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - {{- include "ekphra.container" (dict "root" .root "size" .size "tag" .model.tag) | nindent 10 }}
          command: [ekphra, serve]
          {{- include "ekphra.server" . | nindent 10 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .root.Release.Name }}-{{ .component }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
