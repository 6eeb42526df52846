apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rop.name" . }}-settings
  labels: {{- include "rop.labels" . | nindent 4 }}
  annotations:
    rop-worker/ledger: {{ include "rop.ledger" . }}
data:
  rop.toml: |
    {{- include "rop.settings" . | trim | nindent 4 }}
