# Prometheus rules for targets scraped as job="rop-worker", one installation to a namespace (or with no such label).
# Every process reports the same ledger, so its gauges are combined by max; counters are summed.
# The runbook is in docs/monitoring.md, and the test cases are in monitoring/alerts.test.yaml.
groups:
  - name: rop-worker-clinical
    rules:
      # The running number is a label, so that a second urgent result is a new alert and is notified too.
      - alert: RopUrgentResultIssued
        expr: |
          count_values by (namespace) ("number",
            max by (namespace) (last_over_time(rop_urgent_reports_total[5m]))
            and on (namespace) last_over_time(rop_last_urgent_report_timestamp_seconds[5m]) > time() - 6 * 3600
          )
        labels: {severity: critical, audience: clinicians}
        annotations:
          summary: An ROP screening result is urgent. An infant needs a bedside examination now.
          action: Open the newest urgent ROP reports in the PACS; there may be several. If none is there, call IT.
          runbook: docs/monitoring.md#ropurgentresultissued
      - alert: RopOrderUnacknowledged
        expr: max by (namespace) (rop_oldest_unacknowledged_order_seconds) > 3600
        labels: {severity: critical, audience: clinicians}
        annotations:
          summary: An ROP treatment or bedside examination was ordered over an hour ago, and its unit has not answered.
          action: Phone the unit. The Infants page or rop due names the infant. Then record who confirmed it.
          runbook: docs/monitoring.md#roporderunacknowledged
      # The number of infants is a label, so that a second infant is a new alert and is notified too.
      - alert: RopTreatmentDeadline
        expr: |
          count_values by (namespace, deadline) ("number",
            max by (namespace, deadline) (last_over_time(rop_treatments_owed{deadline=~"near|passed"}[2m])) > 0
          )
        labels: {severity: critical, audience: clinicians}
        annotations:
          summary: "Infants whose ROP treatment is not recorded, with its deadline {{ $labels.deadline }}: {{ $labels.number }}."
          action: The Infants page or rop due names them. Arrange the treatment now, or record it if it was done.
          runbook: docs/monitoring.md#roptreatmentdeadline
      # A site that reads in its PACS alone never closes a record, so each of its infants becomes overdue in the end.
      - alert: RopInfantOverdue
        expr: |
          max by (namespace) (rop_infants{follow_up="overdue"}) > 0
          and on (namespace) rop_follow_up_in_use == 1
        for: 15m
        labels: {severity: warning, audience: coordinators}
        annotations:
          summary: "Infants whose next ROP examination is overdue: {{ $value }}."
          action: Run rop due. Arrange each examination, or record why the infant needs none here.
          runbook: docs/monitoring.md#ropinfantoverdue

  - name: rop-worker-exams
    rules:
      - alert: RopUrgentReportUndelivered
        expr: max by (namespace) (rop_oldest_undelivered_urgent_report_seconds) > 300
        for: 1m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: An urgent report has not reached a destination for over 5 minutes.
          runbook: docs/monitoring.md#ropurgentreportundelivered
      - alert: RopUrgentReportGivenUp
        expr: max by (namespace) (rop_urgent_reports_given_up) > 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: An urgent report was given up before any destination had it, and nobody has acknowledged it.
          runbook: docs/monitoring.md#ropurgentreportgivenup
      - alert: RopReportUndelivered
        expr: max by (namespace) (rop_oldest_undelivered_report_seconds) > 4 * 3600
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A report has not reached a destination for over 4 hours.
          runbook: docs/monitoring.md#ropreportundelivered
      - alert: RopExamFailed
        expr: max by (namespace) (rop_failed_live_exams) > 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A fault of the service has left an exam without its report, or without some of its findings.
          runbook: docs/monitoring.md#ropexamfailed
      # An old study pages nobody.
      - alert: RopHistoricalExamFailed
        expr: |
          sum by (namespace) (max by (namespace, priority) (rop_exams{state="failed"}))
          > max by (namespace) (rop_failed_live_exams)
        for: 30m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: A fault of the service has left an old study without its report, or without some of its findings.
          runbook: docs/monitoring.md#rophistoricalexamfailed
      - alert: RopImagesMissing
        expr: max by (namespace) (rop_missing_images) > 0
        for: 15m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: An image was refused or cut off, and has not been sent again.
          runbook: docs/monitoring.md#ropimagesmissing
      - alert: RopFramesFailing
        expr: sum by (namespace) (increase(rop_frames_total{outcome="failed"}[30m])) > 0
        labels: {severity: warning, audience: ops}
        annotations:
          summary: Grading a frame has failed in the last 30 minutes.
          runbook: docs/monitoring.md#ropframesfailing
      # By process, so that a sound worker does not hide one that fails. The tries for a failed exam are left to the
      # alerts above: one damaged file of an old study would otherwise page on every idle night.
      - alert: RopGradingFailing
        expr: |
          sum by (namespace, instance) (increase(rop_frames_total{outcome="failed"}[30m])) >= 6
          unless sum by (namespace, instance) (increase(rop_frames_total{outcome="graded"}[30m])) > 0
          unless on (namespace) max_over_time(rop_exams{state="failed"}[30m]) > 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: "{{ $labels.instance }} has failed on six or more frames in 30 minutes, and graded none."
          runbook: docs/monitoring.md#ropgradingfailing
      - alert: RopDeliveryParked
        expr: max by (namespace, destination) (rop_undelivered{state="parked"}) > 0
        for: 5m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: "{{ $labels.destination }} has refused an object, which is now parked."
          runbook: docs/monitoring.md#ropdeliveryparked
      - alert: RopDestinationRefusing
        expr: max by (namespace, destination) (rop_failing_deliveries) > 0
        for: 15m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: "{{ $labels.destination }} has been down or refusing for 15 minutes."
          runbook: docs/monitoring.md#ropdestinationrefusing
      - alert: RopNotificationFailing
        expr: max by (namespace) (rop_failing_notifications) > 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A contact has not been reached for 5 minutes.
          runbook: docs/monitoring.md#ropnotificationfailing
      - alert: RopPatientFeedRejected
        expr: sum by (namespace) (increase(rop_adt_messages_total{outcome="rejected"}[30m])) > 0
        labels: {severity: warning, audience: ops}
        annotations:
          summary: An ADT message was rejected in the last 30 minutes.
          runbook: docs/monitoring.md#roppatientfeedrejected
      - alert: RopNewbornsUndecided
        expr: max by (namespace) (rop_oldest_listed_newborn_seconds) > 3 * 86400
        labels: {severity: warning, audience: coordinators}
        annotations:
          summary: A newborn without usable birth data has waited 3 days to be enrolled or dismissed.
          runbook: docs/monitoring.md#ropnewbornsundecided
      - alert: RopEarlierExamsNotFetched
        expr: max by (namespace) (rop_failing_history_requests) > 0
        for: 1h
        labels: {severity: warning, audience: ops}
        annotations:
          summary: A new infant's earlier exams have not come from the PACS for an hour.
          runbook: docs/monitoring.md#ropearlierexamsnotfetched
      - alert: RopFilesUnplaced
        expr: max by (namespace) (rop_unplaced_files) > 0
        for: 15m
        labels: {severity: critical, audience: coordinators}
        annotations:
          summary: Files in a watched folder have waited 15 minutes for a person, and nobody has graded them.
          runbook: docs/monitoring.md#ropfilesunplaced
      - alert: RopFolderUnread
        expr: max by (namespace) (rop_unread_folders) > 0
        for: 10m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A watched folder has not been read for 10 minutes.
          runbook: docs/monitoring.md#ropfolderunread
      - alert: RopRosterUnreadable
        expr: max by (namespace, unit) (rop_roster_unreadable) > 0
        for: 15m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A roster has been unreadable for 15 minutes, so it enrols nobody.
          runbook: docs/monitoring.md#roprosterunreadable
      - alert: RopRosterRowsUnusable
        expr: max by (namespace, unit) (rop_roster_faults) > 0
        for: 1h
        labels: {severity: warning, audience: coordinators}
        annotations:
          summary: Part of a roster cannot be used, so an infant may be missing or have the wrong date.
          runbook: docs/monitoring.md#roprosterrowsunusable
      - alert: RopBacklogStalled
        expr: max by (namespace) (rop_oldest_due_exam_seconds) > 600
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: A complete exam has waited 15 minutes for its report.
          runbook: docs/monitoring.md#ropbacklogstalled

  - name: rop-worker-service
    rules:
      # Pods that are gone leave no `up` behind, so an installation is remembered for a day.
      - alert: RopDown
        expr: |
          group by (namespace) (max_over_time(up{job="rop-worker"}[1d]) or absent_over_time(up{job="rop-worker"}[1d]))
          unless on (namespace) up{job="rop-worker"} == 1
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: No rop-worker process answers Prometheus.
          runbook: docs/monitoring.md#ropdown
      - alert: RopLedgerDown
        expr: max by (namespace) (rop_ledger_up) == 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: The ledger does not answer, so images are refused and nothing is reported.
          runbook: docs/monitoring.md#ropledgerdown
      - alert: RopListenerDown
        expr: |
          max by (namespace) (rop_ledger_up) == 1
          unless on (namespace) (rop_role{role="listen"} == 1 and ignoring (role) rop_ledger_up == 1)
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: No listener can take images.
          runbook: docs/monitoring.md#roplistenerdown
      - alert: RopListenerRefusing
        expr: |
          sum by (namespace) (increase(rop_images_received_total{outcome="refused"}[30m])) >= 3
          unless sum by (namespace) (increase(rop_images_received_total{outcome="stored"}[30m])) > 0
        for: 5m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: Every image of the last 30 minutes was refused.
          runbook: docs/monitoring.md#roplistenerrefusing
      - alert: RopImagesRefused
        expr: sum by (namespace) (increase(rop_images_received_total{outcome="refused"}[30m])) > 0
        labels: {severity: warning, audience: ops}
        annotations:
          summary: An image was refused in the last 30 minutes.
          runbook: docs/monitoring.md#ropimagesrefused
      - alert: RopCallerRejected
        expr: sum by (namespace) (increase(rop_associations_total{outcome="rejected"}[30m])) > 0
        labels: {severity: warning, audience: ops}
        annotations:
          summary: A DICOM caller was turned away in the last 30 minutes.
          runbook: docs/monitoring.md#ropcallerrejected
      # Nothing needs to deliver where there is no destination, and so no rop_undelivered.
      - alert: RopNoWorker
        expr: |
          group by (namespace, role) (
            label_replace(rop_ledger_up == 1, "role", "grade", "", "")
            or label_replace(rop_undelivered, "role", "deliver", "", "")
          )
          unless on (namespace, role) (rop_role == 1 and ignoring (role) rop_ledger_up == 1)
        for: 10m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: "No worker can {{ $labels.role }}."
          runbook: docs/monitoring.md#ropnoworker
      - alert: RopBrokerDown
        expr: min by (namespace) (rop_broker_up) == 0
        for: 15m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: Redis does not answer. Reports still go out, a few seconds later.
          runbook: docs/monitoring.md#ropbrokerdown
      - alert: RopDiskFilling
        expr: |
          min by (namespace) (rop_spool_free_bytes / rop_spool_size_bytes) < 0.1
          or min by (namespace) (
            rop_spool_free_bytes / rop_spool_size_bytes < 0.3
            and predict_linear(rop_spool_free_bytes[1d], 4 * 86400) < 0
          )
        for: 30m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: The data folder's disk is over 90% full, or will be full within four days.
          runbook: docs/monitoring.md#ropdiskfilling
      - alert: RopDiskFull
        expr: min by (namespace) (rop_spool_free_bytes - rop_spool_reserve_bytes) <= 0
        for: 2m
        labels: {severity: critical, audience: ops}
        annotations:
          summary: The data folder is full or gone, so every image is refused.
          runbook: docs/monitoring.md#ropdiskfull

  # The windows here come from the ledger, so they do not depend on how long Prometheus keeps its data.
  - name: rop-worker-quality
    rules:
      - alert: RopSenderSilent
        expr: |
          time() - max by (namespace, sender) (rop_sender_last_image_timestamp_seconds)
            > max by (namespace, sender) (rop_sender_longest_gap_seconds) + 2 * 86400
          and max by (namespace, sender) (rop_sender_active_days) >= 4
        for: 30m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: "{{ $labels.sender }} has been silent two days longer than its longest recent pause."
          runbook: docs/monitoring.md#ropsendersilent
      # The protocol's iris view is ungradable, so a healthy camera's share is not zero.
      - alert: RopCameraUngradable
        expr: |
          max by (namespace, sender) (
            rop_sender_ungradable_ratio{window="recent"} > 0.5
            or rop_sender_ungradable_ratio{window="recent"} > ignoring (window) (
              rop_sender_ungradable_ratio{window="baseline"} + 0.2 and rop_sender_frames{window="baseline"} >= 100
            )
          )
          and on (namespace, sender) rop_sender_frames{window="recent"} >= 24
        for: 30m
        labels: {severity: warning, audience: ops}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the recent images from {{ $labels.sender }} are ungradable."
          runbook: docs/monitoring.md#ropcameraungradable
      - record: namespace_window:rop_reported_exams:sum
        expr: sum by (namespace, window) (max by (namespace, window, priority) (rop_reported_exams))
      - record: namespace_window:rop_positive_exams:sum
        expr: |
          sum by (namespace, window) (max by (namespace, window, priority) (rop_reported_exams{priority=~"urgent|review"}))
      - record: namespace:rop_positive_exams:pooled_ratio
        expr: |
          sum by (namespace) (namespace_window:rop_positive_exams:sum)
          / sum by (namespace) (namespace_window:rop_reported_exams:sum)
      - record: namespace_window:rop_positive_exams:ratio
        expr: namespace_window:rop_positive_exams:sum / namespace_window:rop_reported_exams:sum
      # A unit sees few exams a week, so the change must also be three standard errors (a two-proportion z-test).
      - alert: RopPositiveRateDrifting
        expr: |
          abs(
            namespace_window:rop_positive_exams:ratio{window="recent"}
            - on (namespace) namespace_window:rop_positive_exams:ratio{window="baseline"}
          ) > 0.1 > on (namespace) 3 * sqrt(
            namespace:rop_positive_exams:pooled_ratio * (1 - namespace:rop_positive_exams:pooled_ratio)
            * sum by (namespace) (1 / namespace_window:rop_reported_exams:sum)
          )
          unless on (namespace) namespace_window:rop_reported_exams:sum < 15
        for: 1h
        labels: {severity: warning, audience: ops}
        annotations:
          summary: The share of urgent and review results this week differs from the eight weeks before.
          runbook: docs/monitoring.md#roppositiveratedrifting
