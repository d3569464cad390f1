{{/* A pod of a Ray cluster. Takes root, component and size. */}}
{{- define "ekphra.rayPod" -}}
metadata:
  labels: {{- include "ekphra.component" (list .root .component) | nindent 4 }}
spec:
  {{- include "ekphra.pod" .root | nindent 2 }}
  {{- if ne .component "head" }}{{/* KubeRay gives the head an account for its autoscaler. */}}
  {{- include "ekphra.account" .root | nindent 2 }}
  {{- end }}
  containers:
    - {{- include "ekphra.container" . | nindent 6 }}
      {{- if eq .root.Values.mode "training" }}
      env: [{name: EKPHRA_CACHE, value: /data/cache}]
      {{- end }}
      {{- if eq .component "head" }}
      ports:
        - {name: gcs-server, containerPort: 6379}
        - {name: dashboard, containerPort: 8265}
        - {name: serve, containerPort: 8000}
      {{- else if eq .component "node" }}
      # KubeRay's own probe waits for Serve's proxy, which is off.
      readinessProbe: {httpGet: {path: /api/local_raylet_healthz, port: 52365}, timeoutSeconds: 5}
      {{- end }}
{{- end }}

{{/* A RayCluster's spec as far as its first worker group. Takes root, and the group's least and most pods. */}}
{{- define "ekphra.rayCluster" -}}
{{- $ray := .root.Values.ray -}}
rayVersion: {{ quote $ray.version }}
authOptions: {mode: token}
headGroupSpec:
  rayStartParams: {num-cpus: "0", object-store-memory: "268435456"}
  template: {{- include "ekphra.rayPod" (dict "root" .root "component" "head" "size" $ray.head) | nindent 4 }}
workerGroupSpecs:
  - groupName: nodes
    replicas: {{ .least }}
    minReplicas: {{ .least }}
    maxReplicas: {{ .most }}
    rayStartParams: {num-cpus: {{ ceil $ray.nodes.cpus | quote }}, object-store-memory: "1073741824"}
    template: {{- include "ekphra.rayPod" (dict "root" .root "component" "node" "size" $ray.nodes) | nindent 6 }}
{{- end }}
