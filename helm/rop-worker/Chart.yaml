apiVersion: v2
name: rop-worker
description: Screens retinal photographs of premature infants for ROP, from camera to PACS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
