{{- if not (or .Values.kafka.servers (eq .Values.mode "training")) }}
{{- $kafka := include "ekphra.kafka" . | fromYaml }}
{{- $strimzi := .Values.kafka.strimzi }}
{{- $prefix := .Values.kafka.prefix }}
{{- $copies := min 3 $strimzi.replicas }}
{{- $pod := dict "securityContext" (include "ekphra.podSecurity" . | fromYaml | merge (dict "fsGroup" 1001)) | toJson }}
{{- $container := dict "securityContext" (include "ekphra.containerSecurity" . | fromYaml) | toJson }}
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: {{ .Release.Name }}
  # Its status holds the cluster's id. A new object would get a new id, which the kept volumes refuse.
  annotations: {helm.sh/resource-policy: keep}
spec:
  kafka:
    listeners:
      - name: tls
        port: 9093
        type: internal
        tls: true
        authentication: {type: scram-sha-512}
        {{- if .Values.networkPolicy.enabled }}
        {{- $own := dict "podSelector" (dict "matchLabels" (include "ekphra.labels" . | fromYaml)) }}
        networkPolicyPeers: {{ concat (list $own) .Values.networkPolicy.keda .Values.networkPolicy.kafkaClients | toJson }}
        {{- end }}
    {{- if $strimzi.acls }}
    authorization: {type: simple}
    {{- end }}
    config:
      auto.create.topics.enable: false
      default.replication.factor: {{ $copies }}
      offsets.topic.replication.factor: {{ $copies }}
      transaction.state.log.replication.factor: {{ $copies }}
      min.insync.replicas: {{ max 1 (sub $copies 1) }}
    template: {pod: {{ $pod }}, kafkaContainer: {{ $container }}}
  entityOperator:
    topicOperator: {}
    userOperator: {}
    template: {pod: {{ $pod }}, topicOperatorContainer: {{ $container }}, userOperatorContainer: {{ $container }}}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: {{ .Release.Name }}
  labels: {strimzi.io/cluster: {{ .Release.Name }}}
  annotations: {helm.sh/resource-policy: keep}
spec:
  replicas: {{ $strimzi.replicas }}
  roles: [controller, broker]
  resources:
    requests: {cpu: {{ quote $strimzi.cpus }}, memory: {{ $strimzi.memory }}}
    limits: {memory: {{ $strimzi.memory }}}
  storage:
    type: persistent-claim
    size: {{ $strimzi.storage }}
    deleteClaim: false
    {{- with $strimzi.storageClass }}
    class: {{ quote . }}
    {{- end }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: {{ $kafka.passwordSecret }}
  labels: {strimzi.io/cluster: {{ .Release.Name }}}
spec:
  authentication: {type: scram-sha-512}
  {{- if $strimzi.acls }}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: "{{ $prefix }}.", patternType: prefix}
        operations: [Read, Write, Describe, DescribeConfigs, Delete]
      - resource: {type: group, name: "{{ $prefix }}.", patternType: prefix}
        operations: [Read, Describe]
      {{- with .Values.kafka.inputTopic }}
      - resource: {type: topic, name: {{ quote . }}}
        operations: [Read, Describe]
      {{- end }}
      {{- with .Values.kafka.outputTopic }}
      - resource: {type: topic, name: {{ quote . }}}
        operations: [Read, Write, Describe, DescribeConfigs]
      {{- end }}
  {{- end }}
---
# Strimzi's Secret holds only the password, and KEDA takes a user's name only from a Secret.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $kafka.usernameSecret }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
stringData: {username: {{ $kafka.passwordSecret }}}

{{- $retention := mul 86400000 $strimzi.retentionDays | toString }}
{{- $topics := dict (.Values.kafka.outputTopic | default (print $prefix ".results")) (dict "retention.ms" $retention) }}
{{- $_ := set $topics (print $prefix ".dead-letters") (dict "max.message.bytes" "8388608" "retention.ms" "-1") }}
{{- range $kafka.topics }}
{{- $_ := set $topics . (dict "max.message.bytes" "8388608" "retention.ms" $retention) }}
{{- end }}
{{- $handoff := dict "retention.ms" "-1" "retention.bytes" "-1" "segment.bytes" "67108864" "cleanup.policy" "delete" }}
{{- $retries := replace (print $prefix ".encoder") (print $prefix ".retries") $kafka.group }}
{{- $_ := set $topics $retries (merge (dict "max.message.bytes" "8388608") $handoff) }}
{{- $_ := set $topics (print $prefix ".replays") (dict "cleanup.policy" "compact") }}
{{- range include "ekphra.consumers" . | fromYaml }}
{{- if .handoff }}
{{- $_ := set $topics .group $handoff }}
{{- end }}
{{- end }}
{{- if or .Values.largerModel.url .Values.options.escalate .Values.options.decoder }}
{{- range append .Values.draining .Values.model }}
{{- $_ := set $topics (print $prefix "." .fingerprint ".escalation") $handoff }}
{{- end }}
{{- end }}
{{- range $topic, $config := $topics }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: {{ $.Release.Name }}-{{ regexReplaceAll "[^a-z0-9]+" (lower $topic) "-" | trunc 100 }}-{{ sha1sum $topic | trunc 6 }}
  labels: {strimzi.io/cluster: {{ $.Release.Name }}}
  annotations: {helm.sh/resource-policy: keep} # Strimzi deletes a topic's records along with this
spec:
  topicName: {{ quote $topic }}
  partitions: {{ $.Values.kafka.partitions }}
  replicas: {{ $copies }}
  config: {{ toJson $config }}
{{- end }}
{{- end }}
