# A trial on one machine: see docs/deploy.md. It has no TLS and few passwords, so every port is on loopback.
name: rop-trial

x-rop: &rop
  build: ../..
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  rop:
    <<: *rop
    command: [serve]
    environment:
      ROP_HOST: 0.0.0.0
      ROP_HTTP_HOST: 0.0.0.0
      ROP_ALLOWED_CALLERS: ORTHANC
      ROP_SEND_TO: dicom://ORTHANC@orthanc:4242
      ROP_QUIET_SECONDS: "10"
      ROP_WEB_HOST: 0.0.0.0
      ROP_WEB_PORT: "8080"
      # The proxy is Docker's, and this machine's loopback is the only way to it.
      ROP_WEB_PROXY: "true"
      ROP_WEB_URL: http://127.0.0.1:8080
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["rop:/var/lib/rop-worker"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9112/readyz')"]
      interval: 5s
      start_period: 5m
    stop_grace_period: 45s
    restart: unless-stopped

  # docker compose run --rm camera
  camera:
    <<: *rop
    profiles: [camera]
    entrypoint: [python, /trial/camera.py, orthanc, "4242"]
    volumes: ["./camera.py:/trial/camera.py:ro"]
    depends_on: [orthanc]

  orthanc:
    image: jodogne/orthanc:1.12.4
    command: [/trial/orthanc.json]
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    volumes:
      - ./orthanc.json:/trial/orthanc.json:ro
      - ./forward.lua:/trial/forward.lua:ro
      - orthanc:/var/lib/orthanc/db
    depends_on:
      rop: {condition: service_healthy}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../helm/rop-worker/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /trial/dashboard.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/rop.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/rop.yaml:ro
      - ../../helm/rop-worker/files/dashboard.json:/trial/dashboard.json:ro
    restart: unless-stopped

volumes:
  rop:
  orthanc:
  prometheus:
