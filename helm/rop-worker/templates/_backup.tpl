{{/* Old backups are removed only after a new one has succeeded, and only finished ones count as kept. */}}
{{- define "rop.backupScript" -}}
rop backup "/backups/$(date -u +rop-%Y%m%dT%H%M%SZ)"
kept=0
for folder in $(ls -dr /backups/rop-*T*Z); do
  if [ "$kept" -ge {{ int .Values.backup.keep }} ]; then
    rm -rf "$folder"
  elif [ -f "$folder/backup.json" ]; then
    kept=$((kept + 1))
  fi
done
{{- end -}}

{{/* A pod with the spool, the ledger and the backups. Takes root and script. */}}
{{- define "rop.backupPod" -}}
{{- $root := .root -}}
{{- $v := $root.Values -}}
{{- $inputs := include "rop.inputs" (dict "root" $root "component" "backup") | fromYaml -}}
{{- $placed := eq $v.mode "single" | ternary $v.grade dict -}}
metadata:
  labels:
    {{- include "rop.processes" $root | nindent 4 }}
    app.kubernetes.io/component: backup
  {{- with $v.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- include "rop.pod" (dict "root" $root "user" 10001 "nodeSelector" $placed.nodeSelector "tolerations" $placed.tolerations) | nindent 2 }}
  restartPolicy: Never
  {{- if eq $v.spool.accessMode "ReadWriteOnce" }}
  {{- include "rop.sameNode" $root | nindent 2 }}
  {{- end }}
  containers:
    - name: rop
      command: [sh, -euc, {{ toJson .script }}]
      {{- include "rop.container" (dict "root" $root "inputs" $inputs) | nindent 6 }}
        - {name: backups, mountPath: /backups}
      resources: {{ toJson $v.backup.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
  {{- include "rop.volumes" (dict "root" $root "inputs" $inputs) | nindent 2 }}
    - name: backups
      persistentVolumeClaim: {claimName: {{ quote $v.backup.existingClaim }}}
{{- end -}}
