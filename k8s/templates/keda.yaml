{{- $kafka := include "ekphra.kafka" . | fromYaml }}
{{- $consumers := include "ekphra.consumers" . | fromYaml }}
{{- $secured := or $kafka.sasl $kafka.caSecret }}
{{- if and .Values.keda.enabled $consumers }}
{{- if $secured }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
spec:
  secretTargetRef:
    {{- if $kafka.sasl }}
    - {parameter: username, name: {{ quote $kafka.usernameSecret }}, key: username}
    - {parameter: password, name: {{ quote $kafka.passwordSecret }}, key: password}
    {{- end }}
    {{- if eq $kafka.sasl "OAUTHBEARER" }}
    - {parameter: oauthTokenEndpointUri, name: {{ quote $kafka.passwordSecret }}, key: tokenUrl}
    - {parameter: scopes, name: {{ quote $kafka.passwordSecret }}, key: scope}
    {{- end }}
    {{- with $kafka.caSecret }}
    - {parameter: ca, name: {{ quote . }}, key: ca.crt}
    {{- end }}
{{- end }}
{{- range $component, $one := $consumers }}
{{- if gt (int $one.size.maxReplicas) (int $.Values.kafka.partitions) }}
{{- fail (printf "%s: maxReplicas is over kafka.partitions, and the replicas beyond that would get no records" $one.stages) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  labels: {{- include "ekphra.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $.Release.Name }}-{{ $component }}}
  minReplicaCount: {{ $one.size.minReplicas }}
  maxReplicaCount: {{ $one.size.maxReplicas }}
  triggers:
    - {type: cpu, metricType: Utilization, metadata: {value: "80"}}
    {{- range $one.topics }}
    - type: kafka
      metadata:
        bootstrapServers: {{ quote $kafka.servers }}
        consumerGroup: {{ quote $one.group }}
        topic: {{ quote . }}
        lagThreshold: {{ int $one.size.lag | quote }}
        offsetResetPolicy: earliest
        # Or a partition with no commit counts all that it ever held as lag, expired records included.
        scaleToZeroOnInvalidOffset: "true"
        tls: {{ ternary "enable" "disable" $kafka.tls }}
        sasl: {{ get (dict "" "none" "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer") $kafka.sasl }}
      {{- if $secured }}
      authenticationRef: {name: {{ $.Release.Name }}}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
