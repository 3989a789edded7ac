{{- define "perdure.monitoringMetadata" -}}
{{- $metadata := include "perdure.metadata" . | fromYaml }}
{{- merge $metadata (dict "namespace" .Release.Namespace "labels" .Values.monitoring.labels) | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "perdure.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "perdure.selector" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: https
      # So that `namespace` stays that of the workflows, and does not become the operator's.
      honorLabels: true
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        serverName: {{ include "perdure.host" . }}
        ca:
          configMap: {name: perdure-ca, key: ca.crt}
{{- end }}

{{- if .Values.monitoring.workerMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "perdure.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: perdure.dev/workflow-deployment, operator: Exists}
  # The pods are tenants' own, so their labels are not honoured, and none can send series without end.
  sampleLimit: 20000
  podMetricsEndpoints:
    - port: metrics
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "perdure.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $own := dict "name" "perdure-dashboard" "labels" (dict "grafana_dashboard" "1") }}
  {{- merge $own (include "perdure.monitoringMetadata" . | fromYaml) | toYaml | nindent 2 }}
data:
  perdure.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
