# One pod, speaking TLS, with the site's own model and files.
image:
  repository: registry.example.org/rop-worker
mode: single
settings:
  allowed_callers: [RETCAM@192.0.2.7, "*@198.51.100.0/24"]
  send_to: ["dicom://PACS@pacs.example.org:104"]
  time_zone: America/Argentina/Buenos_Aires
  backfill_callers: [ARCHIVE]
  site_name: St Mary's "Neonatal" Unit & Clinic
service:
  type: NodePort
  nodePort: 31112
tls:
  secret: rop-tls
  caSecret: hospital-ca
  listen: true
  requireClientCertificate: true
model:
  existingClaim: models
  path: site
backup:
  enabled: true
  existingClaim: rop-backups
site:
  configMap: rop-site
  logo: logo.png
  advice: advice.toml
  lettersConfigMap: rop-letters
  roster:
    secret: rop-roster
