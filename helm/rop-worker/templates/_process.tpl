{{/* A value in TOML. A JSON string, number or list is that already. */}}
{{- define "rop.toml" -}}
{{- if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "rop.toml" $value)) }}{{ end -}}
  {{- printf "{%s}" (join ", " $pairs) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end -}}

{{/* rop.toml. */}}
{{- define "rop.settings" -}}
{{- $v := .Values -}}
{{- $own := dict "data_dir" "/var/lib/rop-worker/data" "host" "0.0.0.0" "port" 11112 "http_host" "0.0.0.0" "http_port" 9112 -}}
{{- $_ := set $own "listen_tls" $v.tls.listen -}}
{{- $_ := set $own "require_client_certificate" $v.tls.requireClientCertificate -}}
{{- if $v.tls.secret -}}
  {{- $_ := set $own "tls_certificate" "/run/rop/tls/tls.crt" -}}
  {{- $_ := set $own "tls_key" "/run/rop/tls/tls.key" -}}
{{- end -}}
{{- if $v.tls.caSecret }}{{ $_ := set $own "tls_ca" "/run/rop/ca/ca.crt" }}{{ end -}}
{{- if $v.tls.callerCaSecret }}{{ $_ := set $own "tls_caller_ca" "/run/rop/caller-ca/ca.crt" }}{{ end -}}
{{- if $v.model.existingClaim }}{{ $_ := set $own "model" (printf "/run/rop/model/%s" $v.model.path | clean) }}{{ end -}}
{{- range $key := list "logo" "advice" -}}
  {{- with get $v.site $key }}{{ $_ := set $own $key (printf "/run/rop/site/%s" .) }}{{ end -}}
{{- end -}}
{{- if $v.site.lettersConfigMap }}{{ $_ := set $own "letters" "/run/rop/letters" }}{{ end -}}
{{- with $v.site.roster -}}
  {{- if or .secret .existingClaim }}{{ $_ := set $own "roster" (printf "/run/rop/roster/%s" .file) }}{{ end -}}
{{- end -}}
{{- with ($v.web).url -}}
  {{- $own = merge $own (dict "web_url" . "web_host" "0.0.0.0" "web_port" 8080 "web_tls" $v.web.tls "web_proxy" (not $v.web.tls)) -}}
{{- end -}}
{{- /* Not auto: a pod that was given a GPU and cannot use it should say so. */ -}}
{{- $_ := set $own "device" (empty $v.grade.gpus | ternary "cpu" "cuda") -}}
{{- range $key, $value := merge $own $v.settings }}
{{ $key }} = {{ include "rop.toml" $value }}
{{- end }}
{{- end -}}

{{/* The read-only volumes of one component, each mounted at /run/rop/NAME. Takes root and component. */}}
{{- define "rop.inputs" -}}
{{- $v := .root.Values -}}
settings: {configMap: {name: {{ include "rop.name" .root }}-settings}}
{{- $secrets := dict "tls" $v.tls.secret "ca" $v.tls.caSecret "caller-ca" $v.tls.callerCaSecret "destinations" $v.destinationsSecret }}
{{- $claims := dict }}
{{- if has .component (list "all" "grade") }}{{ $_ := set $claims "model" $v.model.existingClaim }}{{ end }}
{{- if has .component (list "all" "grade" "listener") }}
  {{- $_ := set $secrets "roster" $v.site.roster.secret }}
  {{- $_ := set $claims "roster" $v.site.roster.existingClaim }}
{{- end }}
{{- if has .component (list "all" "grade" "web") }}
  {{- with $v.site.configMap }}
site: {configMap: {name: {{ quote . }}}}
  {{- end }}
  {{- with $v.site.lettersConfigMap }}
letters: {configMap: {name: {{ quote . }}}}
  {{- end }}
{{- end }}
{{- range $name, $secret := $secrets }}
  {{- with $secret }}
{{ $name }}: {secret: {secretName: {{ quote . }}, defaultMode: 0440}}
  {{- end }}
{{- end }}
{{- range $name, $claim := $claims }}
  {{- with $claim }}
{{ $name }}: {persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}}
  {{- end }}
{{- end }}
{{- end -}}

{{/* What the migration and the service have in common. Takes root and inputs. */}}
{{- define "rop.container" -}}
{{- $v := .root.Values -}}
{{- $name := include "rop.name" .root -}}
image: {{ printf "%s:%s" $v.image.repository ($v.image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $v.image.pullPolicy }}
{{ include "rop.confined" . }}
{{- with $v.settingsSecret }}
envFrom: [{secretRef: {name: {{ quote . }}}}]
{{- end }}
env:
  - {name: ROP_CONFIG, value: /run/rop/settings/rop.toml}
  {{- if eq $v.mode "scaled" }}
  {{- if $v.postgresql.urlSecret }}
  - name: ROP_DATABASE_URL
    valueFrom: {secretKeyRef: {name: {{ quote $v.postgresql.urlSecret }}, key: url}}
  {{- else }}
  - name: PGPASSWORD
    valueFrom: {secretKeyRef: {name: {{ include "rop.passwords" .root | quote }}, key: postgresql}}
  - name: ROP_DATABASE_URL
    value: postgresql://rop@{{ $name }}-postgresql:5432/rop
  {{- end }}
  {{- if $v.redis.urlSecret }}
  - name: ROP_BROKER_URL
    valueFrom: {secretKeyRef: {name: {{ quote $v.redis.urlSecret }}, key: url}}
  {{- else }}
  - name: REDIS_PASSWORD
    valueFrom: {secretKeyRef: {name: {{ include "rop.passwords" .root | quote }}, key: redis}}
  - name: ROP_BROKER_URL
    value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379/0
  {{- end }}
  {{- end }}
  {{- range $v.extraEnv }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: spool, mountPath: /var/lib/rop-worker}
  - {name: tmp, mountPath: /tmp}
  {{- range $input, $_ := .inputs }}
  - {name: {{ $input }}, mountPath: /run/rop/{{ $input }}, readOnly: true}
  {{- end }}
  {{- range $v.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* The volumes that rop.container mounts. Takes root and inputs. */}}
{{- define "rop.volumes" -}}
volumes:
  - name: spool
    persistentVolumeClaim: {claimName: {{ include "rop.spool" .root | quote }}}
  - name: tmp
    emptyDir: {}
  {{- range $name, $source := .inputs }}
  - {{ set $source "name" $name | toJson }}
  {{- end }}
  {{- range .root.Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* Pods that share a ReadWriteOnce spool must share a node. */}}
{{- define "rop.sameNode" -}}
affinity:
  podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "rop.processes" . | nindent 12 }}
{{- end -}}
