{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rop.name" . }}
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "rop.processes" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 11112}{{ with .Values.settings.hl7_port }}, {port: {{ . }}}{{ end }}]
      {{- $peers := $policy.dicomFrom }}
      {{- range include "rop.callerRanges" . | fromJsonArray }}
      {{- $peers = append $peers (dict "ipBlock" (dict "cidr" .)) }}
      {{- end }}
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- if include "rop.pages" . }}
    - ports: [{port: 8080}]
      from: {{ toJson .Values.web.from }}
    {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 9112}]
      from: {{ toJson . }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 5432}, {port: 6379}]
      to:
        - podSelector:
            matchLabels: {{- include "rop.selector" $ | nindent 14 }}
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- range include "rop.bundled" . | splitList " " | compact }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rop.name" $ }}-{{ . }}
  labels: {{- include "rop.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rop.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ . }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ eq . "redis" | ternary 6379 5432 }}}]
      from:
        - podSelector:
            matchLabels: {{- include "rop.processes" $ | nindent 14 }}
{{- end }}
{{- end }}
