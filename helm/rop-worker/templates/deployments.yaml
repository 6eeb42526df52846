{{- $v := .Values }}
{{- $commands := dict "all" "serve" }}
{{- if eq $v.mode "scaled" }}
{{- $commands = dict "listener" "listener" "grade" "worker --role grade" "deliver" "worker --role deliver" }}
{{- if include "rop.pages" . }}{{ $_ := set $commands "web" "web" }}{{ end }}
{{- end }}
{{- if ($v.backup).restore }}
{{- /* The service would begin an empty ledger where the backup must go. */}}
{{- $commands = dict }}
{{- end }}
{{- $oneNode := eq $v.spool.accessMode "ReadWriteOnce" }}
{{- range $component, $command := $commands }}
{{- $grades := eq $component (include "rop.grader" $) }}
{{- $own := get $v ($grades | ternary "grade" $component) }}
{{- $inputs := include "rop.inputs" (dict "root" $ "component" $component) | fromYaml }}
{{- $container := include "rop.container" (dict "root" $ "inputs" $inputs) }}
{{- $resources := $own.resources }}
{{- if $grades }}
{{- $resources = include "rop.gradeResources" $ | fromYaml }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rop.name" $ }}-{{ $component }}
  labels: {{- include "rop.labels" $ | nindent 4 }}
spec:
  {{- if not (and $grades $v.keda.enabled) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- /* An old release must not go on working on a ledger that a new one has migrated. */}}
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "rop.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata:
      labels:
        {{- include "rop.processes" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
      annotations:
        checksum/settings: {{ include "rop.settings" $ | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: rop
        {{- with $v.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "rop.pod" (dict "root" $ "user" 10001 "nodeSelector" $own.nodeSelector "tolerations" $own.tolerations) | nindent 6 }}
      {{- with $own.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: 45
      {{- if not $oneNode }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rop.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $component }}
      {{- else if eq $v.mode "scaled" }}
      {{- include "rop.sameNode" $ | nindent 6 }}
      {{- end }}
      {{- if eq $v.mode "scaled" }}
      initContainers:
        - name: migrate
          args: [migrate, --wait, "300"]
          {{- $container | nindent 10 }}
          resources: {{ toJson $own.resources }}
      {{- end }}
      containers:
        - name: rop
          args: {{ splitList " " $command | toJson }}
          {{- $container | nindent 10 }}
          resources: {{ toJson $resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: http, containerPort: 9112}
            {{- if eq $component (include "rop.receiver" $) }}
            - {name: dicom, containerPort: 11112}
            {{- with $v.settings.hl7_port }}
            - {name: hl7, containerPort: {{ . }}}
            {{- end }}
            {{- end }}
            {{- if eq $component (include "rop.pages" $) }}
            - {name: web, containerPort: 8080}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
      {{- include "rop.volumes" (dict "root" $ "inputs" $inputs) | nindent 6 }}
{{- if $v.disruptionBudgets.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "rop.name" $ }}-{{ $component }}
  labels: {{- include "rop.labels" $ | nindent 4 }}
spec:
  {{- /* Pods that share a node can only move together, so a tighter budget would block its drain for ever. */}}
  maxUnavailable: {{ $oneNode | ternary "100%" "1" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rop.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
{{- end }}
