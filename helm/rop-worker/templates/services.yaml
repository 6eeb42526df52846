{{- $service := .Values.service }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rop.name" . }}-dicom
  labels: {{- include "rop.labels" . | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  {{- /* Otherwise every caller would seem to come from a node, and allowed_callers could not tell them apart. */}}
  externalTrafficPolicy: Local
  {{- end }}
  {{- if eq $service.type "LoadBalancer" }}
  {{- with include "rop.callerRanges" . | fromJsonArray }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "rop.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ include "rop.receiver" . }}
  ports:
    - name: dicom
      port: {{ $service.port }}
      targetPort: dicom
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
    {{- with .Values.settings.hl7_port }}
    - {name: hl7, port: {{ . }}, targetPort: hl7}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rop.name" . }}-metrics
  labels:
    {{- include "rop.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  {{- /* A pod that is not ready is the one whose metrics matter most. */}}
  publishNotReadyAddresses: true
  selector: {{- include "rop.processes" . | nindent 4 }}
  ports:
    - {name: http, port: 9112, targetPort: http}
