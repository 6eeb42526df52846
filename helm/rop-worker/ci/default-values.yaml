# The least that an installation needs.
image:
  repository: registry.example.org/rop-worker
settings:
  allowed_callers: [RETCAM@192.0.2.7]
  send_to: ["dicom://PACS@pacs.example.org:104"]
