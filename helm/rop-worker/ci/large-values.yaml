# Many nodes, GPUs, the hospital's own PostgreSQL and Redis, and everything for monitoring.
image:
  repository: registry.example.org/rop-worker
  tag: 0.1.0-cuda
  pullSecrets: [registry]
settings:
  allowed_callers: [RETCAM@192.0.2.7, "PACS@2001:db8::9"]
  send_to:
    - dicom://PACS@192.0.2.9:104?commit=new
    - https://192.0.2.10/dicom-web?objects=pdf&user=rop&password_file=/run/rop/destinations/web
  retention_days: 90
  threads: 16  # They prepare the frames for the GPU, and draw the reports.
  hl7_port: 2575
  units:
    north:
      callers: [NEO@192.0.2.17]
      send_to: ["hl7://192.0.2.18:2575"]
      time_zone: Europe/London
  oidc_issuer: https://login.example.org/realms/hospital
  oidc_client_id: rop
  oidc_groups: {rop-readers: reader, NICU north: "coordinator:north"}
settingsSecret: rop-secret-settings
web:
  url: https://rop.example.org
  replicas: 2
  ingress: {className: internal, tlsSecret: rop-web}
destinationsSecret: rop-destinations
service:
  port: 104
listener:
  replicas: 2
grade:
  gpus: 1
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
deliver:
  replicas: 2
spool:
  accessMode: ReadWriteMany
  storageClass: shared
postgresql:
  urlSecret: rop-database
redis:
  urlSecret: rop-broker
site:
  roster:
    existingClaim: ward-share
    file: neonatal/roster.csv
networkPolicy:
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
keda:
  enabled: true
  prometheusUrl: http://prometheus-operated.monitoring:9090
