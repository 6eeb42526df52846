# An example: urgent results go to clinicians, critical alerts wake ops, and warnings wait for the morning.
# Put in your own receivers. No alert holds a patient's details.
global:
  smtp_smarthost: mail.hospital.example:587
  smtp_from: rop-worker@hospital.example

route:
  receiver: ops-inbox
  group_by: [alertname, namespace]
  repeat_interval: 24h
  routes:
    - matchers: [audience = clinicians]
      receiver: clinicians
      group_by: [alertname, namespace, deadline, number]  # A group for each result, so none waits behind the one before.
      group_wait: 0s
      repeat_interval: 12h  # An urgent result's alert ends sooner, so it is sent once.
    - matchers: [audience = coordinators]
      receiver: coordinators
    - matchers: [severity = critical]
      receiver: ops-on-call
      repeat_interval: 1h

receivers:
  - name: clinicians
    email_configs:
      - to: rop-on-call@hospital.example
        send_resolved: false  # The alert ends by the clock. That must not read as the infant having been seen.
        headers: {Subject: "{{ .CommonAnnotations.summary }}"}
  - name: coordinators
    email_configs:
      - {to: rop-coordinator@hospital.example}
  - name: ops-on-call
    email_configs:
      - {to: it-pager@hospital.example, send_resolved: true}
  - name: ops-inbox
    email_configs:
      - {to: it-imaging@hospital.example, send_resolved: true}
