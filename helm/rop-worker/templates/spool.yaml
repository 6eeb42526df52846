{{- if not .Values.spool.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "rop.spool" . }}
  labels: {{- include "rop.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    rop-worker/ledger: {{ include "rop.ledger" . }}
spec:
  accessModes: [{{ .Values.spool.accessMode }}]
  {{- with .Values.spool.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.spool.size }}}
{{- end }}
