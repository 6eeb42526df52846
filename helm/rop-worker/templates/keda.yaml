{{- if and .Values.keda.enabled (not (.Values.backup).restore) }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "rop.name" . }}-grade
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "rop.name" . }}-grade
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote .Values.keda.prometheusUrl }}
        threshold: {{ quote .Values.keda.examsPerWorker }}
        {{- /* Every pod exports the same gauge, hence the max. */}}
        query: max(rop_exams_due{namespace="{{ .Release.Namespace }}"})
{{- end }}
