{{- if include "rop.pages" . }}
{{- $web := .Values.web }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rop.name" . }}-web
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "rop.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ include "rop.pages" . }}
  ports:
    - {name: web, port: 8080, targetPort: web, appProtocol: {{ $web.tls | ternary "https" "http" }}}
{{- if $web.ingress.enabled }}
{{- $host := (urlParse $web.url).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "rop.name" . }}-web
  labels: {{- include "rop.labels" . | nindent 4 }}
  {{- with $web.ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $web.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $web.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "rop.name" . }}-web, port: {name: web}}}
{{- end }}
{{- end }}
