{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rop.name" $ }}
  labels: {{ include "rop.labels" $ | fromYaml | merge dict .labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "rop.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: rop-worker}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
{{- end }}
{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rop.name" $ }}
  labels: {{ include "rop.labels" $ | fromYaml | merge dict .labels | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rop.name" $ }}-dashboard
  labels: {{ include "rop.labels" $ | fromYaml | merge dict .labels | toJson }}
data:
  rop-worker.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
