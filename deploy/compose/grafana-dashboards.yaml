apiVersion: 1
providers:
  - {name: rop-worker, type: file, options: {path: /trial}}
