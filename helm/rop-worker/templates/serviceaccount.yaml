apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "rop.name" . }}
  labels: {{- include "rop.labels" . | nindent 4 }}
automountServiceAccountToken: false
