global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: rop-worker
    static_configs:
      - targets: ["rop:9112"]
