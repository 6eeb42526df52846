{{- /* What values.schema.json cannot say in words: missing values, and faults that involve several. */ -}}
{{- $v := .Values -}}
{{- $peers := include "rop.peers" . | fromJson -}}
{{- if not $v.image.repository -}}
  {{- fail "set image.repository: no image is published, so build the Dockerfile and push it to your own registry" -}}
{{- end -}}
{{- if eq $v.image.tag "latest" -}}
  {{- fail "image.tag latest lets a restarted pod run another release or model than the rest; name a version" -}}
{{- end -}}
{{- if not $peers.callers -}}
  {{- fail "set settings.allowed_callers to those who may send images, such as [RETCAM@192.0.2.7]" -}}
{{- end -}}
{{- range $peers.callers -}}
  {{- if not (regexMatch `^([^@\\,]{1,16}|([^@\\,]{1,16}@)?([0-9]+(\.[0-9]+){3}|[0-9a-fA-F]*:[0-9a-fA-F:.]+)(/[0-9]{1,3})?)$` .) -}}
    {{- fail (printf "%q in settings.allowed_callers must look like AE, AE@192.0.2.7 or *@192.0.2.0/24, with no host name" .) -}}
  {{- end -}}
{{- end -}}
{{- if and (not $v.settings.send_to) (or $v.settings.allowed_callers (not $peers.destinations)) -}}
  {{- fail "set settings.send_to, such as [dicom://PACS@pacs.example.org:104]; without it no report reaches anyone" -}}
{{- end -}}
{{- $archives := list $v.settings.earlier_exams_from -}}
{{- range $v.settings.units }}{{ $archives = append $archives .earlier_exams_from }}{{ end -}}
{{- range concat ($peers.destinations | default list) (compact $archives) -}}
  {{- if regexMatch `(?i)^(fhir\+)?https?://[^/]*@|[?&](password|token)=` . -}}
    {{- fail "settings.send_to holds a password, which a ConfigMap would show; use destinationsSecret and password_file" -}}
  {{- end -}}
  {{- if not (regexMatch `(?i)^(dicom(\+tls)?://[^@]+@[^/?]+:[0-9]+/?(\?.*)?|hl7(\+tls)?://[^/?]+:[0-9]+/?(\?.*)?|(fhir\+)?https?://.+|file:///.+)$` .) -}}
    {{- fail "each of settings.send_to must look like dicom://AE@HOST:PORT, dicom+tls://AE@HOST:PORT, https://HOST/ROOT, hl7://HOST:PORT, fhir+https://HOST/BASE or file:///FOLDER" -}}
  {{- end -}}
  {{- if regexMatch `(?i)[?&]verify=no` . -}}
    {{- fail "verify=no in settings.send_to would send reports to any impostor; give the certificate in tls.caSecret" -}}
  {{- end -}}
  {{- if and (hasPrefix "file:" .) (not $v.extraVolumeMounts) -}}
    {{- fail "a file:// destination needs its folder in extraVolumes and extraVolumeMounts" -}}
  {{- end -}}
{{- end -}}

{{- $ranges := include "rop.callerRanges" . | fromJsonArray -}}
{{- $open := empty $ranges -}}
{{- range $ranges }}{{ if hasSuffix "/0" . }}{{ $open = true }}{{ end }}{{ end -}}
{{- if and $open $peers.callers (ne $v.service.type "ClusterIP") (not $v.tls.requireClientCertificate) -}}
  {{- fail "anyone who reaches the DICOM port could send images: give each of settings.allowed_callers an address (AE@192.0.2.7), or set service.sourceRanges or tls.requireClientCertificate" -}}
{{- end -}}
{{- if and $v.service.nodePort (eq $v.service.type "ClusterIP") -}}
  {{- fail "service.nodePort needs service.type NodePort or LoadBalancer" -}}
{{- end -}}

{{- if and ($v.web).tls (not $v.tls.secret) }}{{ fail "web.tls needs tls.secret" }}{{ end -}}
{{- if and $v.settings.oidc_issuer (not ($v.web).url) }}{{ fail "settings.oidc_issuer needs web.url" }}{{ end -}}
{{- if and $v.tls.listen (not $v.tls.secret) }}{{ fail "tls.listen needs tls.secret" }}{{ end -}}
{{- if and $v.tls.requireClientCertificate (not (and $v.tls.listen (or $v.tls.caSecret $v.tls.callerCaSecret))) -}}
  {{- fail "tls.requireClientCertificate needs tls.listen, and tls.caSecret or tls.callerCaSecret" -}}
{{- end -}}
{{- if and $v.model.path (not $v.model.existingClaim) }}{{ fail "model.path needs model.existingClaim" }}{{ end -}}
{{- if ne (empty $v.site.configMap) (empty (or $v.site.logo $v.site.advice)) -}}
  {{- fail "site.configMap goes with site.logo or site.advice, which name its keys" -}}
{{- end -}}
{{- if and $v.site.roster.secret $v.site.roster.existingClaim -}}
  {{- fail "give site.roster.secret or site.roster.existingClaim, not both" -}}
{{- end -}}
{{- if and (or ($v.backup).enabled ($v.backup).restore) (has $v.backup.existingClaim (list "" (include "rop.spool" .))) -}}
  {{- fail "backup.enabled and backup.restore need backup.existingClaim, a claim other than the spool" -}}
{{- end -}}

{{- if eq $v.mode "single" -}}
  {{- if or $v.keda.enabled (gt (max $v.listener.replicas $v.grade.replicas $v.deliver.replicas (($v.web).replicas | default 1)) 1) -}}
    {{- fail "mode single is one pod; replicas and keda need mode scaled" -}}
  {{- end -}}
  {{- if or $v.postgresql.urlSecret $v.redis.urlSecret -}}
    {{- fail "mode single uses neither PostgreSQL nor Redis; a urlSecret needs mode scaled" -}}
  {{- end -}}
  {{- if eq $v.spool.accessMode "ReadWriteMany" -}}
    {{- fail "mode single keeps SQLite in the spool, which a network file system can damage; use spool.accessMode ReadWriteOnce" -}}
  {{- end -}}
{{- else if eq $v.spool.accessMode "ReadWriteOnce" -}}
  {{- if or $v.grade.nodeSelector $v.grade.tolerations (and $v.grade.gpus (not $v.nodeSelector)) -}}
    {{- fail "with a ReadWriteOnce spool all pods share a node: choose it with the top-level nodeSelector and tolerations, or use spool.accessMode ReadWriteMany" -}}
  {{- end -}}
{{- end -}}
{{- if $v.keda.enabled -}}
  {{- if not $v.keda.prometheusUrl }}{{ fail "keda.enabled needs keda.prometheusUrl" }}{{ end -}}
  {{- if gt (int $v.keda.minReplicas) (int $v.keda.maxReplicas) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end -}}
{{- end -}}

{{- /* The claim remembers after an uninstall, and the ConfigMap when the claim is not ours. */ -}}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "rop.spool" .) -}}
{{- $settings := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-settings" (include "rop.name" .)) -}}
{{- $ledger := include "rop.ledger" . -}}
{{- range list $claim $settings -}}
  {{- $before := dig "metadata" "annotations" "rop-worker/ledger" $ledger . -}}
  {{- if ne $before $ledger -}}
    {{- fail (printf "this installation's ledger is in %s, and these values would move to %s without its unreported exams; see \"Changing the ledger\" in docs/deploy.md" $before $ledger) -}}
  {{- end -}}
{{- end -}}
