# promtool test rules monitoring/alerts.test.yaml
# Samples are a minute apart. Each alert has a case in which it fires, and one in which it stays quiet.
rule_files: [../helm/rop-worker/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each urgent result is a new alert, which a restart neither repeats nor ends
    interval: 1m
    input_series:
      - {series: 'rop_urgent_reports_total{pod="a"}', values: '0x9 1x9 stale _x2 2x400'}
      - {series: 'rop_last_urgent_report_timestamp_seconds{pod="a"}', values: '-86400x9 600x9 stale _x2 1380x400'}
    alert_rule_test:
      - {alertname: RopUrgentResultIssued, eval_time: 9m, exp_alerts: []}
      - alertname: RopUrgentResultIssued
        eval_time: 10m
        exp_alerts:
          - exp_labels: {number: '1', severity: critical, audience: clinicians}
            exp_annotations:
              summary: An ROP screening result is urgent. An infant needs a bedside examination now.
              action: Open the newest urgent ROP reports in the PACS; there may be several. If none is there, call IT.
              runbook: docs/monitoring.md#ropurgentresultissued
      - alertname: RopUrgentResultIssued
        eval_time: 22m
        exp_alerts:
          - exp_labels: {number: '1', severity: critical, audience: clinicians}
            exp_annotations:
              summary: An ROP screening result is urgent. An infant needs a bedside examination now.
              action: Open the newest urgent ROP reports in the PACS; there may be several. If none is there, call IT.
              runbook: docs/monitoring.md#ropurgentresultissued
      - alertname: RopUrgentResultIssued
        eval_time: 23m
        exp_alerts:
          - exp_labels: {number: '2', severity: critical, audience: clinicians}
            exp_annotations:
              summary: An ROP screening result is urgent. An infant needs a bedside examination now.
              action: Open the newest urgent ROP reports in the PACS; there may be several. If none is there, call IT.
              runbook: docs/monitoring.md#ropurgentresultissued
      - {alertname: RopUrgentResultIssued, eval_time: 6h30m, exp_alerts: []}

  - name: an order waits for its unit for over an hour, and is then acknowledged
    interval: 1m
    input_series:
      - {series: 'rop_oldest_unacknowledged_order_seconds{pod="1"}', values: '0+60x70 0x5'}
      - {series: 'rop_oldest_unacknowledged_order_seconds{pod="2"}', values: '0+60x70 0x5'}
    alert_rule_test:
      - {alertname: RopOrderUnacknowledged, eval_time: 59m, exp_alerts: []}
      - alertname: RopOrderUnacknowledged
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: critical, audience: clinicians}
            exp_annotations:
              summary: An ROP treatment or bedside examination was ordered over an hour ago, and its unit has not answered.
              action: Phone the unit. The Infants page or rop due names the infant. Then record who confirmed it.
              runbook: docs/monitoring.md#roporderunacknowledged
      - {alertname: RopOrderUnacknowledged, eval_time: 72m, exp_alerts: []}

  - name: a treatment nears its deadline, passes it with a second, and both are recorded
    interval: 1m
    input_series:
      - {series: 'rop_treatments_owed{pod="1",deadline="ahead"}', values: '3x40'}
      - {series: 'rop_treatments_owed{pod="1",deadline="near"}', values: '0x9 1x9 0x20'}
      - {series: 'rop_treatments_owed{pod="2",deadline="near"}', values: '0x9 1x9 0x20'}
      - {series: 'rop_treatments_owed{pod="1",deadline="passed"}', values: '0x19 2x9 0x10'}
    alert_rule_test:
      - {alertname: RopTreatmentDeadline, eval_time: 9m, exp_alerts: []}
      - alertname: RopTreatmentDeadline
        eval_time: 10m
        exp_alerts:
          - exp_labels: {deadline: near, number: '1', severity: critical, audience: clinicians}
            exp_annotations:
              summary: 'Infants whose ROP treatment is not recorded, with its deadline near: 1.'
              action: The Infants page or rop due names them. Arrange the treatment now, or record it if it was done.
              runbook: docs/monitoring.md#roptreatmentdeadline
      - alertname: RopTreatmentDeadline
        eval_time: 20m
        exp_alerts:
          - exp_labels: {deadline: passed, number: '2', severity: critical, audience: clinicians}
            exp_annotations:
              summary: 'Infants whose ROP treatment is not recorded, with its deadline passed: 2.'
              action: The Infants page or rop due names them. Arrange the treatment now, or record it if it was done.
              runbook: docs/monitoring.md#roptreatmentdeadline
      - {alertname: RopTreatmentDeadline, eval_time: 30m, exp_alerts: []}

  - name: infants are overdue at a site that keeps their records, and at one that does not
    interval: 1m
    input_series:
      - {series: 'rop_infants{namespace="kept",pod="1",follow_up="overdue"}', values: '0x9 2x30 0x5'}
      - {series: 'rop_infants{namespace="kept",pod="2",follow_up="overdue"}', values: '0x9 2x30 0x5'}
      - {series: 'rop_infants{namespace="kept",pod="1",follow_up="due"}', values: '5x45'}
      - {series: 'rop_follow_up_in_use{namespace="kept",pod="1"}', values: '1x45'}
      - {series: 'rop_infants{namespace="pacs",follow_up="overdue"}', values: '80x45'}
      - {series: 'rop_follow_up_in_use{namespace="pacs"}', values: '0x45'}
    alert_rule_test:
      - {alertname: RopInfantOverdue, eval_time: 20m, exp_alerts: []}
      - alertname: RopInfantOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: kept, severity: warning, audience: coordinators}
            exp_annotations:
              summary: 'Infants whose next ROP examination is overdue: 2.'
              action: Run rop due. Arrange each examination, or record why the infant needs none here.
              runbook: docs/monitoring.md#ropinfantoverdue
      - {alertname: RopInfantOverdue, eval_time: 45m, exp_alerts: []}

  - name: an urgent report is late in one installation, and two processes say so
    interval: 1m
    input_series:
      - {series: 'rop_oldest_undelivered_urgent_report_seconds{namespace="a",pod="1"}', values: '0+60x10 0'}
      - {series: 'rop_oldest_undelivered_urgent_report_seconds{namespace="a",pod="2"}', values: '0+60x10 0'}
      - {series: 'rop_oldest_undelivered_urgent_report_seconds{namespace="b"}', values: '0 60 120 0x9'}
    alert_rule_test:
      - {alertname: RopUrgentReportUndelivered, eval_time: 5m, exp_alerts: []}
      - alertname: RopUrgentReportUndelivered
        eval_time: 7m
        exp_alerts:
          - exp_labels: {namespace: a, severity: critical, audience: ops}
            exp_annotations:
              summary: An urgent report has not reached a destination for over 5 minutes.
              runbook: docs/monitoring.md#ropurgentreportundelivered
      - {alertname: RopUrgentReportUndelivered, eval_time: 11m, exp_alerts: []}

  - name: an urgent report is given up, and later acknowledged
    interval: 1m
    input_series:
      - {series: 'rop_urgent_reports_given_up{pod="1"}', values: '1x9 0x2'}
      - {series: 'rop_urgent_reports_given_up{pod="2"}', values: '1x9 0x2'}
    alert_rule_test:
      - alertname: RopUrgentReportGivenUp
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: An urgent report was given up before any destination had it, and nobody has acknowledged it.
              runbook: docs/monitoring.md#ropurgentreportgivenup
      - {alertname: RopUrgentReportGivenUp, eval_time: 11m, exp_alerts: []}

  - name: a PACS that is down warns, and wakes someone only after four hours
    interval: 1m
    input_series:
      - {series: 'rop_failing_deliveries{destination="pacs"}', values: '2x260'}
      - {series: 'rop_failing_deliveries{destination="rebooted"}', values: '2x10 0x250'}
      - {series: 'rop_oldest_undelivered_report_seconds', values: '0+60x260'}
    alert_rule_test:
      - {alertname: RopDestinationRefusing, eval_time: 14m, exp_alerts: []}
      - alertname: RopDestinationRefusing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {destination: pacs, severity: warning, audience: ops}
            exp_annotations:
              summary: pacs has been down or refusing for 15 minutes.
              runbook: docs/monitoring.md#ropdestinationrefusing
      - {alertname: RopReportUndelivered, eval_time: 4h, exp_alerts: []}
      - alertname: RopReportUndelivered
        eval_time: 4h10m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: A report has not reached a destination for over 4 hours.
              runbook: docs/monitoring.md#ropreportundelivered

  - name: an old study's damaged file is tried all night, which warns and pages nobody
    interval: 1m
    input_series:
      - {series: 'rop_exams{namespace="old",instance="1",state="failed",priority="incomplete"}', values: '1x40 0x20'}
      - {series: 'rop_failed_live_exams{namespace="old",instance="1"}', values: '0x60'}
      - {series: 'rop_frames_total{namespace="old",instance="1",outcome="failed"}', values: '0+4x40 160x20'}
      - {series: 'rop_exams{namespace="live",instance="1",state="failed",priority="none"}', values: '1x60'}
      - {series: 'rop_exams{namespace="live",instance="2",state="failed",priority="none"}', values: '1x60'}
      - {series: 'rop_failed_live_exams{namespace="live",instance="1"}', values: '1x40 0x20'}
    alert_rule_test:
      - {alertname: RopHistoricalExamFailed, eval_time: 20m, exp_alerts: []}
      - alertname: RopHistoricalExamFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {namespace: old, severity: warning, audience: ops}
            exp_annotations:
              summary: A fault of the service has left an old study without its report, or without some of its findings.
              runbook: docs/monitoring.md#rophistoricalexamfailed
      - alertname: RopExamFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {namespace: live, severity: critical, audience: ops}
            exp_annotations:
              summary: A fault of the service has left an exam without its report, or without some of its findings.
              runbook: docs/monitoring.md#ropexamfailed
      - {alertname: RopGradingFailing, eval_time: 35m, exp_alerts: []}
      - {alertname: RopGradingFailing, eval_time: 55m, exp_alerts: []}

  - name: one worker fails on every frame, and another on a few
    interval: 1m
    input_series:
      - {series: 'rop_frames_total{instance="gpu",outcome="failed"}', values: '0x9 12x60'}
      - {series: 'rop_frames_total{instance="gpu",outcome="graded"}', values: '500x70'}
      - {series: 'rop_frames_total{instance="cpu",outcome="failed"}', values: '0x9 8x60'}
      - {series: 'rop_frames_total{instance="cpu",outcome="graded"}', values: '0+5x70'}
    alert_rule_test:
      - {alertname: RopFramesFailing, eval_time: 9m, exp_alerts: []}
      - alertname: RopFramesFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: Grading a frame has failed in the last 30 minutes.
              runbook: docs/monitoring.md#ropframesfailing
      - alertname: RopGradingFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: gpu, severity: critical, audience: ops}
            exp_annotations:
              summary: gpu has failed on six or more frames in 30 minutes, and graded none.
              runbook: docs/monitoring.md#ropgradingfailing
      - {alertname: RopFramesFailing, eval_time: 45m, exp_alerts: []}

  - name: one image that was cut off is sent again, and another is not
    interval: 1m
    input_series:
      - {series: 'rop_missing_images', values: '0 1x4 0x14 1x20'}
    alert_rule_test:
      - {alertname: RopImagesMissing, eval_time: 18m, exp_alerts: []}
      - alertname: RopImagesMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: An image was refused or cut off, and has not been sent again.
              runbook: docs/monitoring.md#ropimagesmissing

  - name: an exam fails and an object is parked
    interval: 1m
    input_series:
      - {series: 'rop_failed_live_exams', values: '0 1 1 0x9 1x15'}
      - {series: 'rop_undelivered{destination="pacs",state="pending"}', values: '4x30'}
      - {series: 'rop_undelivered{destination="pacs",state="parked"}', values: '0x12 1x15'}
    alert_rule_test:
      - {alertname: RopExamFailed, eval_time: 12m, exp_alerts: []}
      - alertname: RopExamFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: A fault of the service has left an exam without its report, or without some of its findings.
              runbook: docs/monitoring.md#ropexamfailed
      - {alertname: RopDeliveryParked, eval_time: 12m, exp_alerts: []}
      - alertname: RopDeliveryParked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {destination: pacs, severity: warning, audience: ops}
            exp_annotations:
              summary: pacs has refused an object, which is now parked.
              runbook: docs/monitoring.md#ropdeliveryparked

  - name: a busy morning is no stall
    interval: 1m
    input_series:
      - {series: 'rop_oldest_due_exam_seconds', values: '0+60x12 300x7 0+60x20'}
    alert_rule_test:
      - {alertname: RopBacklogStalled, eval_time: 19m, exp_alerts: []}
      - alertname: RopBacklogStalled
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: A complete exam has waited 15 minutes for its report.
              runbook: docs/monitoring.md#ropbacklogstalled

  - name: one process is enough, but an installation whose pods are gone is down
    interval: 1m
    input_series:
      - {series: 'up{job="rop-worker",namespace="a",pod="1"}', values: '1x30'}
      - {series: 'up{job="rop-worker",namespace="a",pod="2"}', values: '0x30'}
      - {series: 'up{job="rop-worker",namespace="b"}', values: '1x9 stale'}
    alert_rule_test:
      - {alertname: RopDown, eval_time: 14m, exp_alerts: []}
      - alertname: RopDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: b, severity: critical, audience: ops}
            exp_annotations:
              summary: No rop-worker process answers Prometheus.
              runbook: docs/monitoring.md#ropdown

  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: '1x10'}
    alert_rule_test:
      - alertname: RopDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: No rop-worker process answers Prometheus.
              runbook: docs/monitoring.md#ropdown

  - name: a ledger that is down is one alert
    interval: 1m
    input_series:
      - {series: 'rop_ledger_up', values: '1x9 0x20'}
      - {series: 'rop_role{role="listen"}', values: '1x30'}
      - {series: 'rop_role{role="grade"}', values: '1x30'}
    alert_rule_test:
      - {alertname: RopLedgerDown, eval_time: 14m, exp_alerts: []}
      - alertname: RopLedgerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: The ledger does not answer, so images are refused and nothing is reported.
              runbook: docs/monitoring.md#ropledgerdown
      - {alertname: RopListenerDown, eval_time: 29m, exp_alerts: []}
      - {alertname: RopNoWorker, eval_time: 29m, exp_alerts: []}

  - name: the listener goes, first for a restart
    interval: 1m
    input_series:
      - {series: 'rop_ledger_up{pod="w"}', values: '1x30'}
      - {series: 'rop_role{pod="w",role="grade"}', values: '1x30'}
      - {series: 'rop_ledger_up{pod="l"}', values: '1 stale _ 1x9 stale'}
      - {series: 'rop_role{pod="l",role="listen"}', values: '1 stale _ 1x9 stale'}
    alert_rule_test:
      - {alertname: RopListenerDown, eval_time: 12m, exp_alerts: []}
      - alertname: RopListenerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: No listener can take images.
              runbook: docs/monitoring.md#roplistenerdown
      - {alertname: RopNoWorker, eval_time: 29m, exp_alerts: []}

  - name: the only listener cannot reach the ledger
    interval: 1m
    input_series:
      - {series: 'rop_ledger_up{pod="w"}', values: '1x10'}
      - {series: 'rop_ledger_up{pod="l"}', values: '0x10'}
      - {series: 'rop_role{pod="l",role="listen"}', values: '1x10'}
    alert_rule_test:
      - alertname: RopListenerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: No listener can take images.
              runbook: docs/monitoring.md#roplistenerdown
      - {alertname: RopLedgerDown, eval_time: 6m, exp_alerts: []}

  - name: the model does not load, and nothing delivers
    interval: 1m
    input_series:
      - {series: 'rop_ledger_up', values: '1x20'}
      - {series: 'rop_role{role="grade"}', values: '0x20'}
      - {series: 'rop_undelivered{destination="pacs",state="pending"}', values: '0x20'}
    alert_rule_test:
      - {alertname: RopNoWorker, eval_time: 9m, exp_alerts: []}
      - alertname: RopNoWorker
        eval_time: 11m
        exp_alerts:
          - exp_labels: {role: grade, severity: critical, audience: ops}
            exp_annotations:
              summary: No worker can grade.
              runbook: docs/monitoring.md#ropnoworker
          - exp_labels: {role: deliver, severity: critical, audience: ops}
            exp_annotations:
              summary: No worker can deliver.
              runbook: docs/monitoring.md#ropnoworker

  - name: one refusal counts, and a restart is none
    interval: 1m
    input_series:
      - {series: 'rop_images_received_total{outcome="stored"}', values: '0+9x60'}
      - {series: 'rop_images_received_total{outcome="refused"}', values: '3x4 0x4 1x50'}
      - {series: 'rop_associations_total{outcome="accepted"}', values: '0+1x60'}
      - {series: 'rop_associations_total{outcome="rejected"}', values: '3x4 0x4 1x50'}
    alert_rule_test:
      - {alertname: RopImagesRefused, eval_time: 9m, exp_alerts: []}
      - alertname: RopImagesRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: An image was refused in the last 30 minutes.
              runbook: docs/monitoring.md#ropimagesrefused
      - {alertname: RopImagesRefused, eval_time: 45m, exp_alerts: []}
      - {alertname: RopCallerRejected, eval_time: 9m, exp_alerts: []}
      - alertname: RopCallerRejected
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: A DICOM caller was turned away in the last 30 minutes.
              runbook: docs/monitoring.md#ropcallerrejected

  - name: every image is refused, or only some
    interval: 1m
    input_series:
      - {series: 'rop_images_received_total{namespace="all",outcome="stored"}', values: '50x10'}
      - {series: 'rop_images_received_total{namespace="all",outcome="refused"}', values: '0 12x9'}
      - {series: 'rop_images_received_total{namespace="some",outcome="stored"}', values: '50+5x10'}
      - {series: 'rop_images_received_total{namespace="some",outcome="refused"}', values: '0 12x9'}
    alert_rule_test:
      - {alertname: RopListenerRefusing, eval_time: 3m, exp_alerts: []}
      - alertname: RopListenerRefusing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {namespace: all, severity: critical, audience: ops}
            exp_annotations:
              summary: Every image of the last 30 minutes was refused.
              runbook: docs/monitoring.md#roplistenerrefusing

  - name: Redis stays away
    interval: 1m
    input_series:
      - {series: 'rop_broker_up', values: '0x5 1 0x20'}
    alert_rule_test:
      - {alertname: RopBrokerDown, eval_time: 16m, exp_alerts: []}
      - alertname: RopBrokerDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: Redis does not answer. Reports still go out, a few seconds later.
              runbook: docs/monitoring.md#ropbrokerdown

  - name: disks that are nearly full, or fill fast
    interval: 1m
    input_series:
      - {series: 'rop_spool_free_bytes{namespace="low"}', values: '90x60'}
      - {series: 'rop_spool_size_bytes{namespace="low"}', values: '1000x60'}
      - {series: 'rop_spool_free_bytes{namespace="falling"}', values: '290-1x60'}
      - {series: 'rop_spool_size_bytes{namespace="falling"}', values: '1000x60'}
      - {series: 'rop_spool_free_bytes{namespace="steady"}', values: '200x60'}
      - {series: 'rop_spool_size_bytes{namespace="steady"}', values: '1000x60'}
      - {series: 'rop_spool_free_bytes{namespace="roomy"}', values: '900-1x60'}
      - {series: 'rop_spool_size_bytes{namespace="roomy"}', values: '1000x60'}
    alert_rule_test:
      - {alertname: RopDiskFilling, eval_time: 20m, exp_alerts: []}
      - alertname: RopDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {namespace: low, severity: warning, audience: ops}
            exp_annotations:
              summary: The data folder's disk is over 90% full, or will be full within four days.
              runbook: docs/monitoring.md#ropdiskfilling
          - exp_labels: {namespace: falling, severity: warning, audience: ops}
            exp_annotations:
              summary: The data folder's disk is over 90% full, or will be full within four days.
              runbook: docs/monitoring.md#ropdiskfilling

  - name: free space falls below the reserve
    interval: 1m
    input_series:
      - {series: 'rop_spool_free_bytes', values: '600x9 400x9'}
      - {series: 'rop_spool_reserve_bytes', values: '500x20'}
    alert_rule_test:
      - {alertname: RopDiskFull, eval_time: 9m, exp_alerts: []}
      - alertname: RopDiskFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: The data folder is full or gone, so every image is refused.
              runbook: docs/monitoring.md#ropdiskfull

  - name: silence is judged by each sender's habit
    interval: 1m
    input_series:
      - {series: 'rop_sender_last_image_timestamp_seconds{sender="DAILY"}', values: '-345600x40'}
      - {series: 'rop_sender_longest_gap_seconds{sender="DAILY"}', values: '86400x40'}
      - {series: 'rop_sender_active_days{sender="DAILY"}', values: '50x40'}
      - {series: 'rop_sender_last_image_timestamp_seconds{sender="WEEKLY"}', values: '-691200x40'}
      - {series: 'rop_sender_longest_gap_seconds{sender="WEEKLY"}', values: '604800x40'}
      - {series: 'rop_sender_active_days{sender="WEEKLY"}', values: '7x40'}
      - {series: 'rop_sender_last_image_timestamp_seconds{sender="VISITOR"}', values: '-1728000x40'}
      - {series: 'rop_sender_longest_gap_seconds{sender="VISITOR"}', values: '86400x40'}
      - {series: 'rop_sender_active_days{sender="VISITOR"}', values: '2x40'}
    alert_rule_test:
      - {alertname: RopSenderSilent, eval_time: 20m, exp_alerts: []}
      - alertname: RopSenderSilent
        eval_time: 35m
        exp_alerts:
          - exp_labels: {sender: DAILY, severity: warning, audience: ops}
            exp_annotations:
              summary: DAILY has been silent two days longer than its longest recent pause.
              runbook: docs/monitoring.md#ropsendersilent

  - name: a camera is judged against its own past, on enough frames
    interval: 1m
    input_series:
      - {series: 'rop_sender_ungradable_ratio{sender="WORSE",window="recent"}', values: '0.4x40'}
      - {series: 'rop_sender_frames{sender="WORSE",window="recent"}', values: '48x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="WORSE",window="baseline"}', values: '0.17x40'}
      - {series: 'rop_sender_frames{sender="WORSE",window="baseline"}', values: '400x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="NEW",window="recent"}', values: '0.6x40'}
      - {series: 'rop_sender_frames{sender="NEW",window="recent"}', values: '48x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="USUAL",window="recent"}', values: '0.3x40'}
      - {series: 'rop_sender_frames{sender="USUAL",window="recent"}', values: '48x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="USUAL",window="baseline"}', values: '0.17x40'}
      - {series: 'rop_sender_frames{sender="USUAL",window="baseline"}', values: '400x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="FEW",window="recent"}', values: '0.9x40'}
      - {series: 'rop_sender_frames{sender="FEW",window="recent"}', values: '10x40'}
      - {series: 'rop_sender_ungradable_ratio{sender="FEW",window="baseline"}', values: '0.17x40'}
      - {series: 'rop_sender_frames{sender="FEW",window="baseline"}', values: '400x40'}
    alert_rule_test:
      - {alertname: RopCameraUngradable, eval_time: 20m, exp_alerts: []}
      - alertname: RopCameraUngradable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {sender: WORSE, severity: warning, audience: ops}
            exp_annotations:
              summary: 40% of the recent images from WORSE are ungradable.
              runbook: docs/monitoring.md#ropcameraungradable
          - exp_labels: {sender: NEW, severity: warning, audience: ops}
            exp_annotations:
              summary: 60% of the recent images from NEW are ungradable.
              runbook: docs/monitoring.md#ropcameraungradable

  - name: the positive rate moves either way, by more than chance
    interval: 1m
    input_series:
      - {series: 'rop_reported_exams{namespace="up",window="recent",priority="review"}', values: '24x70'}
      - {series: 'rop_reported_exams{namespace="up",window="recent",priority="routine"}', values: '16x70'}
      - {series: 'rop_reported_exams{namespace="up",window="baseline",priority="review"}', values: '80x70'}
      - {series: 'rop_reported_exams{namespace="up",window="baseline",priority="routine"}', values: '240x70'}
      - {series: 'rop_reported_exams{namespace="down",window="recent",priority="review"}', values: '0x70'}
      - {series: 'rop_reported_exams{namespace="down",window="recent",priority="routine"}', values: '40x70'}
      - {series: 'rop_reported_exams{namespace="down",window="baseline",priority="review"}', values: '80x70'}
      - {series: 'rop_reported_exams{namespace="down",window="baseline",priority="routine"}', values: '240x70'}
      - {series: 'rop_reported_exams{namespace="chance",window="recent",priority="review"}', values: '8x70'}
      - {series: 'rop_reported_exams{namespace="chance",window="recent",priority="routine"}', values: '12x70'}
      - {series: 'rop_reported_exams{namespace="chance",window="baseline",priority="review"}', values: '40x70'}
      - {series: 'rop_reported_exams{namespace="chance",window="baseline",priority="routine"}', values: '120x70'}
      - {series: 'rop_reported_exams{namespace="new",window="recent",priority="review"}', values: '30x70'}
      - {series: 'rop_reported_exams{namespace="new",window="recent",priority="routine"}', values: '10x70'}
      - {series: 'rop_reported_exams{namespace="new",window="baseline",priority="review"}', values: '0x70'}
      - {series: 'rop_reported_exams{namespace="new",window="baseline",priority="routine"}', values: '0x70'}
    alert_rule_test:
      - {alertname: RopPositiveRateDrifting, eval_time: 30m, exp_alerts: []}
      - alertname: RopPositiveRateDrifting
        eval_time: 65m
        exp_alerts:
          - exp_labels: {namespace: up, severity: warning, audience: ops}
            exp_annotations:
              summary: The share of urgent and review results this week differs from the eight weeks before.
              runbook: docs/monitoring.md#roppositiveratedrifting
          - exp_labels: {namespace: down, severity: warning, audience: ops}
            exp_annotations:
              summary: The share of urgent and review results this week differs from the eight weeks before.
              runbook: docs/monitoring.md#roppositiveratedrifting

  - name: a contact, the patient feed and the PACS with the earlier exams fail
    interval: 1m
    input_series:
      - {series: 'rop_failing_notifications{instance="a"}', values: '0x9 1x70'}
      - {series: 'rop_adt_messages_total{instance="a",outcome="rejected"}', values: '0x9 1x70'}
      - {series: 'rop_adt_messages_total{instance="a",outcome="ignored"}', values: '0+50x80'}
      - {series: 'rop_failing_history_requests{instance="a"}', values: '0x9 1x70'}
    alert_rule_test:
      - {alertname: RopNotificationFailing, eval_time: 13m, exp_alerts: []}
      - alertname: RopNotificationFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: A contact has not been reached for 5 minutes.
              runbook: docs/monitoring.md#ropnotificationfailing
      - {alertname: RopPatientFeedRejected, eval_time: 9m, exp_alerts: []}
      - alertname: RopPatientFeedRejected
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: An ADT message was rejected in the last 30 minutes.
              runbook: docs/monitoring.md#roppatientfeedrejected
      - {alertname: RopEarlierExamsNotFetched, eval_time: 65m, exp_alerts: []}
      - alertname: RopEarlierExamsNotFetched
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, audience: ops}
            exp_annotations:
              summary: A new infant's earlier exams have not come from the PACS for an hour.
              runbook: docs/monitoring.md#ropearlierexamsnotfetched

  - name: one unit's roster goes, and another's has a bad row; a file that is being saved or typed in raises nothing
    interval: 1m
    input_series:
      - {series: 'rop_roster_unreadable{instance="a",unit="north"}', values: '1x2 0x16 1x80'}
      - {series: 'rop_roster_unreadable{instance="a",unit="south"}', values: '0x100'}
      - {series: 'rop_roster_faults{instance="a",unit="south"}', values: '1x9 0x9 2x80'}
    alert_rule_test:
      - {alertname: RopRosterUnreadable, eval_time: 30m, exp_alerts: []}
      - alertname: RopRosterUnreadable
        eval_time: 36m
        exp_alerts:
          - exp_labels: {unit: north, severity: critical, audience: ops}
            exp_annotations:
              summary: A roster has been unreadable for 15 minutes, so it enrols nobody.
              runbook: docs/monitoring.md#roprosterunreadable
      - {alertname: RopRosterRowsUnusable, eval_time: 70m, exp_alerts: []}
      - alertname: RopRosterRowsUnusable
        eval_time: 81m
        exp_alerts:
          - exp_labels: {unit: south, severity: warning, audience: coordinators}
            exp_annotations:
              summary: Part of a roster cannot be used, so an infant may be missing or have the wrong date.
              runbook: docs/monitoring.md#roprosterrowsunusable

  - name: a listed newborn waits for three days
    interval: 1m
    input_series:
      - {series: 'rop_oldest_listed_newborn_seconds{instance="a"}', values: '258600+60x20'}
    alert_rule_test:
      - {alertname: RopNewbornsUndecided, eval_time: 9m, exp_alerts: []}
      - alertname: RopNewbornsUndecided
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, audience: coordinators}
            exp_annotations:
              summary: A newborn without usable birth data has waited 3 days to be enrolled or dismissed.
              runbook: docs/monitoring.md#ropnewbornsundecided

  - name: files wait in a watched folder, and the folder goes; a fault that is soon put right raises nothing
    interval: 1m
    input_series:
      - {series: 'rop_unplaced_files{instance="a"}', values: '3x9 0x9 12x40'}
      - {series: 'rop_unplaced_files{instance="b"}', values: '3x9 0x9 12x40'}
      - {series: 'rop_unread_folders{instance="a"}', values: '1x4 0x14 1x40'}
    alert_rule_test:
      - {alertname: RopFilesUnplaced, eval_time: 30m, exp_alerts: []}
      - alertname: RopFilesUnplaced
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: critical, audience: coordinators}
            exp_annotations:
              summary: Files in a watched folder have waited 15 minutes for a person, and nobody has graded them.
              runbook: docs/monitoring.md#ropfilesunplaced
      - {alertname: RopFolderUnread, eval_time: 25m, exp_alerts: []}
      - alertname: RopFolderUnread
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, audience: ops}
            exp_annotations:
              summary: A watched folder has not been read for 10 minutes.
              runbook: docs/monitoring.md#ropfolderunread
