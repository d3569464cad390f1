apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
{{- if ne .Values.mode "training" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
spec:
  selector: {{- include "ekphra.component" (list . (include "ekphra.front" .)) | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8080, targetPort: http, appProtocol: http}
{{- if not .Values.tokenSecret }}
{{- $name := include "ekphra.tokenSecret" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "ekphra.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- end }}
