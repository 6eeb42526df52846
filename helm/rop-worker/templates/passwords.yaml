{{- if and (include "rop.bundled" .) (not .Values.passwordsSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "rop.passwords" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "rop.passwords" . }}
  labels: {{- include "rop.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  postgresql: {{ $kept.postgresql | default (randAlphaNum 32 | b64enc) | quote }}
  redis: {{ $kept.redis | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
