{{- if contains "postgresql" (include "rop.bundled" .) }}
{{- $name := printf "%s-postgresql" (include "rop.name" .) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "rop.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.postgresql.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.postgresql.size }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "rop.selector" . | nindent 4 }}
    app.kubernetes.io/component: postgresql
  ports:
    - {name: postgresql, port: 5432, targetPort: postgresql}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "rop.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "rop.selector" . | nindent 6 }}
      app.kubernetes.io/component: postgresql
  template:
    metadata:
      labels:
        {{- include "rop.selector" . | nindent 8 }}
        app.kubernetes.io/component: postgresql
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "rop.pod" (dict "root" . "user" 999) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgresql
          image: {{ quote .Values.postgresql.image }}
          {{- include "rop.confined" . | nindent 10 }}
          resources: {{ toJson .Values.postgresql.resources }}
          command:
            - sh
            - -euc
            - |
              sql() { postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null; }
              if [ ! -d "$PGDATA" ]; then  # Made aside, so that an interrupted first start leaves nothing half done.
                rm -rf "$PGDATA.new"
                initdb -D "$PGDATA.new" -U rop -A reject -E UTF8 --no-locale --data-checksums --no-instructions
                echo 'host all all all scram-sha-256' >"$PGDATA.new/pg_hba.conf"
                echo 'CREATE DATABASE rop' | sql "$PGDATA.new"
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              # Left by an unclean stop. It names a process of the last container, and this one reuses the numbers.
              rm -f "$PGDATA/postmaster.pid"
              # At every start, so that a changed or lost Secret locks nobody out.
              printf "ALTER ROLE rop PASSWORD '%s'\n" "$(printenv PGPASSWORD | sed "s/'/''/g")" | sql "$PGDATA"
              # An error's detail can quote a patient's ID.
              exec postgres -h 0.0.0.0 -k '' -c log_error_verbosity=terse
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/ledger}
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGUSER, value: rop}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "rop.passwords" . | quote }}, key: postgresql}}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ $name }}}
        - name: tmp
          emptyDir: {}
{{- end }}
