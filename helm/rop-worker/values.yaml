# docs/deploy.md is the guide. Three values have no default: image.repository, settings.allowed_callers and
# settings.send_to. The files in ci/ are whole examples.

image:
  repository: ""  # No image is published: build the Dockerfile and push it to your own registry.
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# scaled: a listener, grade workers and deliver workers, on PostgreSQL and Redis.
# single: one pod on SQLite, sized and placed by `grade`. The spool must not be a network file system.
mode: scaled

# Keys of docs/configuration.md. The chart itself sets addresses, ports, paths, TLS and the role.
settings:
  allowed_callers: []  # Such as RETCAM@192.0.2.7
  send_to: []  # Such as dicom://PACS@pacs.example.org:104
  ae_title: ROP
  # time_zone: Europe/London  # The unit's. A pod's own is UTC.
  # backfill_callers: [ARCHIVE@192.0.2.8]  # Those of allowed_callers that send only old studies.
  threads: 2  # Cores for each grade worker. With no CPU limit, it would otherwise use all of the node's.
  log_format: json
  # hl7_port: 2575  # Takes the patient feed, through the DICOM port's Service and from the same addresses.
  # units: {north: {callers: [RETCAM@192.0.2.17], roster: /run/rop/roster/north.csv}}

# A Secret of the settings that hold secrets, as variables: ROP_NOTIFY, ROP_WARD, ROP_ESCALATE_TO, ROP_COORDINATOR and
# ROP_OIDC_CLIENT_SECRET.
settingsSecret: ""

# The reading room: docs/reading-room.md. In single mode the one pod serves it.
web:
  url: ""  # Such as https://rop.example.org. It turns the pages on.
  tls: false  # The pods speak HTTPS, with tls.secret. Otherwise the Ingress, or your own proxy, must.
  ingress:
    enabled: true
    className: ""
    tlsSecret: ""  # The certificate for that host. By default, the controller's own.
    annotations: {}
  from:  # The peers that may reach the pods. Narrow it to your ingress controller.
    - namespaceSelector: {}
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# The DICOM port. Callers' source addresses are kept.
service:
  type: LoadBalancer  # Or NodePort, or ClusterIP for callers inside the cluster.
  port: 11112
  nodePort: 0  # 0 lets Kubernetes choose.
  annotations: {}
  sourceRanges: []  # CIDR ranges that may connect. By default, the addresses in allowed_callers.

listener:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

grade:
  replicas: 1
  gpus: 0  # 1 needs an image built with TORCH=cuda, and more settings.threads to keep the GPU busy.
  runtimeClassName: ""
  nodeSelector: {}  # Added to the one below.
  tolerations: []
  resources: {}  # What is left out follows from settings.threads and gpus.

deliver:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# Images and reports. Uninstalling keeps the claim.
spool:
  accessMode: ReadWriteOnce  # Keeps all pods on one node. ReadWriteMany lets them spread.
  size: 100Gi
  storageClass: ""
  existingClaim: ""

# The ledger, in scaled mode. Uninstalling keeps the claim.
postgresql:
  urlSecret: ""  # For your own server: a Secret whose key `url` is postgresql://USER:PASSWORD@HOST:PORT/NAME.
  image: postgres:15-bookworm  # Its major version must not change under existing data.
  size: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# The broker, in scaled mode. It holds nothing that needs keeping.
redis:
  urlSecret: ""  # For your own server: a Secret whose key `url` is redis://:PASSWORD@HOST:PORT/NUMBER.
  image: redis:7.2-bookworm
  resources:
    requests: {cpu: 25m, memory: 32Mi}
    limits: {memory: 256Mi}

# docs/backup.md. Each backup is a whole copy, in a folder named by its time.
backup:
  enabled: false
  existingClaim: ""  # On other storage than the spool, with room for one more backup than is kept.
  schedule: "15 2 * * *"  # In settings.time_zone, or UTC.
  keep: 7
  restore: ""  # The name of a backup's folder. A Job then restores it, and the service does not run.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# A Secret with the keys `postgresql` and `redis`, in letters and digits, for the bundled servers. By default the
# chart makes one and keeps it. Set this with Argo CD or `helm template`, which cannot read the existing one.
passwordsSecret: ""

# A Secret whose keys appear in /run/rop/destinations, for password_file, token_file and the like in send_to.
destinationsSecret: ""

tls:
  secret: ""  # A Secret with tls.crt and tls.key: our certificate, as listener and as sender.
  caSecret: ""  # A Secret with ca.crt: your own authorities, for destinations, contacts, sign-in and callers.
  callerCaSecret: ""  # A Secret with ca.crt, against which callers are checked in place of caSecret.
  listen: false
  requireClientCertificate: false

# A model bundle in place of the shipped one.
model:
  existingClaim: ""
  path: ""  # The bundle's folder in the volume.

# The files of docs/site.md.
site:
  configMap: ""
  logo: ""  # A key of that ConfigMap, such as logo.png.
  advice: ""  # Likewise, such as advice.toml.
  lettersConfigMap: ""  # Your own texts of the letter for families, with keys such as en.toml.
  roster:  # It names patients, so it comes from a Secret or a volume.
    secret: ""
    existingClaim: ""
    file: roster.csv

networkPolicy:
  enabled: true
  dicomFrom: []  # More peers for the DICOM port, such as a PACS in the cluster.
  metricsFrom:
    - namespaceSelector: {}
  egress: []  # If given, pods reach only DNS, the bundled servers and these. List each destination.

disruptionBudgets:
  enabled: true

monitoring:
  serviceMonitor: {enabled: false, interval: 30s, labels: {}}
  prometheusRule: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

# Scales the grade workers on the backlog, in place of grade.replicas.
keda:
  enabled: false
  prometheusUrl: ""
  minReplicas: 1
  maxReplicas: 4
  examsPerWorker: 3

# For every pod.
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# For rop's pods, as for a file:// destination.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
