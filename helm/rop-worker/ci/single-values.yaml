# One pod, speaking TLS, with the site's own model and files.
image:
  repository: registry.example.org/rop-worker
mode: single
settings:
  allowed_callers: [RETCAM@192.0.2.7, "*@198.51.100.0/24"]
  send_to: ["dicom://PACS@pacs.example.org:104"]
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
site:
  configMap: rop-site
  logo: logo.png
  advice: advice.toml
  roster:
    secret: rop-roster
