{{- $v := .Values }}
{{- $name := include "rop.name" . }}
{{- /* Here and elsewhere in brackets: after helm upgrade --reuse-values, there may be no `backup`. */}}
{{- if ($v.backup).restore }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-restore
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  {{- /* The first tries may come before PostgreSQL is up. */}}
  backoffLimit: 5
  template: {{- include "rop.backupPod" (dict "root" . "script" (printf "exec rop restore '/backups/%s'" $v.backup.restore)) | nindent 4 }}
{{- else if ($v.backup).enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-backup
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $v.backup.schedule }}
  timeZone: {{ $v.settings.time_zone | default "Etc/UTC" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template: {{- include "rop.backupPod" (dict "root" . "script" (include "rop.backupScript" .)) | nindent 8 }}
{{- end }}
