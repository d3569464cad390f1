{{- if eq .Values.mode "ray" }}
{{- $ray := .Values.ray }}
{{- $gateway := .Values.gateway }}
{{- $stages := dict "all" (dict "gpus" 0) }}
{{- if $ray.nodes.gpus }}{{ $stages = dict "all" (dict "gpus" 0.2) "encoder" (dict "gpus" 0.4) }}{{ end }}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
spec:
  serveConfigV2: |
    proxy_location: Disabled
    applications:
      - name: ekphra
        route_prefix: null
        import_path: ekphra_services.ray.app:build
        args:
          model: {{ print .Values.model.name "@" .Values.model.fingerprint | quote }}
          detector: {{ toJson .Values.options.detector }}
          stages: {{ mustMergeOverwrite $stages $ray.stages | toJson }}
  rayClusterConfig:
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      securityContext: {{- include "ekphra.containerSecurity" . | nindent 8 }}
    {{- include "ekphra.rayCluster" (dict "root" . "least" $ray.nodes.minReplicas "most" $ray.nodes.maxReplicas) | nindent 4 }}
      # A gateway calls Serve from a node of the cluster, which has no room for replicas.
      - groupName: gateways
        replicas: {{ $gateway.replicas }}
        minReplicas: {{ $gateway.replicas }}
        maxReplicas: {{ $gateway.replicas }}
        # KubeRay would give Ray's metrics the port 8080, which is the gateway's.
        rayStartParams: {num-cpus: "0", object-store-memory: "536870912", metrics-export-port: "8081"}
        template:
          metadata:
            labels: {{- include "ekphra.component" (list . "gateway") | nindent 14 }}
            annotations: {ray.io/overwrite-container-cmd: "true"}
          spec:
            {{- include "ekphra.pod" . | nindent 12 }}
            {{- include "ekphra.account" . | nindent 12 }}
            containers:
              - {{- include "ekphra.container" (dict "root" . "size" $gateway) | nindent 16 }}
                command: [bash, -c, 'eval "${KUBERAY_GEN_RAY_START_CMD/--block/}" && exec ekphra serve']
                {{- $options := dict "ray" true "ray-address" "auto" "ray-app" "ekphra" }}
                {{- include "ekphra.server" (dict "root" . "model" .Values.model "options" $options "rayMetrics" 8081) | nindent 16 }}
{{- range list "gateway" "node" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  labels: {{- include "ekphra.labels" $ | nindent 4 }}
spec:
  minAvailable: {{ sub (ternary $gateway.replicas $ray.nodes.minReplicas (eq . "gateway")) 1 }} # bare pods allow no other form
  selector:
    matchLabels: {{- include "ekphra.component" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
