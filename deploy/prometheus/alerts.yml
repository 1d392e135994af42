# Each alert has a section in docs/runbook.md and a test in alerts.test.yml.
groups:
  - name: dishstream
    rules:
      - alert: DishstreamStalled
        # The first operand detects a stalled replica, and the second a role whose partitions are unassigned.
        expr: |
          max by (role) (dishstream_stalled) == 1
          or (
            max by (role) (min_over_time(dishstream_lag_records[5m])) > 0
            and sum by (role) (increase(dishstream_records_in_total[5m])) == 0
          )
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.role }} worker has lag and is processing no records.
          runbook: docs/runbook.md#dishstreamstalled

      - alert: DishstreamWorkerMissing
        expr: |
          max by (role) (dishstream_ready) == 0
          or absent(dishstream_ready{role="text"})
          or absent(dishstream_ready{role="vision"})
          or absent(dishstream_ready{role="learner"})
          or absent(dishstream_ready{role="catalog"})
          or absent(dishstream_ready{role="api"})
        for: 10m
        labels: {severity: page}
        annotations:
          summary: No {{ $labels.role }} worker is ready.
          runbook: docs/runbook.md#dishstreamworkermissing

      - alert: DishstreamLogUnreachable
        expr: min by (role) (dishstream_log_up) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.role }} worker cannot reach the log.
          runbook: docs/runbook.md#dishstreamlogunreachable

      - alert: DishstreamLagGrowing
        # A large upload causes a spike in lag that then drains, which must not fire the alert.
        expr: |
          max by (role, topic) (dishstream_lag_records) > 1000
          and max by (role, topic) (deriv(dishstream_lag_records[5m])) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.role }} worker has growing lag on {{ $labels.topic }}.
          runbook: docs/runbook.md#dishstreamlaggrowing

      - alert: DishstreamCatalogLagging
        # Even a constant lag delays corrected claims and the repair of stale predictions.
        expr: max(dishstream_lag_records{role="catalog"}) > 5000
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The catalog worker is over 5,000 records behind.
          runbook: docs/runbook.md#dishstreamcataloglagging

      - alert: DishstreamDrift
        expr: sum by (signal) (increase(dishstream_drift_alarms_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Drift detected ({{ $labels.signal }}). The console describes the change.
          runbook: docs/runbook.md#dishstreamdrift

      - alert: DishstreamForgetting
        expr: max by (part) (dishstream_forgetting_ratio) > 0.15
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.part }} model has lost {{ $value | humanizePercentage }} on one source and class.
          runbook: docs/runbook.md#dishstreamforgetting

      - alert: DishstreamSnapshotsRefused
        expr: max by (part) (dishstream_gate_refusing) == 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: The gate refuses the {{ $labels.part }} model, so its updates are not served.
          runbook: docs/runbook.md#dishstreamsnapshotsrefused

      - alert: DishstreamQuarantine
        expr: sum(dishstream_quarantined_examples) > 0
        labels: {severity: ticket}
        annotations:
          summary: A quarantine holds {{ $value }} examples, which await a decision.
          runbook: docs/runbook.md#dishstreamquarantine

      - alert: DishstreamClaimsRefuted
        expr: max by (source, label) (dishstream_claims_refuted) == 1
        labels: {severity: page}
        annotations:
          summary: Audits refute the target precision of {{ $labels.label }} claims for source {{ $labels.source }}.
          runbook: docs/runbook.md#dishstreamclaimsrefuted

      - alert: DishstreamNullRate
        # Only `type`, because an allergen is null for every dish without a complete ingredient list.
        expr: |
          sum by (source) (increase(dishstream_source_answers_total{label="type", outcome!="answered"}[1h]))
          / (sum by (source) (increase(dishstream_source_answers_total{label="type"}[1h])) >= 100)
          > 0.4
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Source {{ $labels.source }} has a null type for {{ $value | humanizePercentage }} of its dishes.
          runbook: docs/runbook.md#dishstreamnullrate

      - alert: DishstreamDeadLetters
        # A rare reason's series begins at 1, which increase() would miss.
        expr: |
          sum by (role, reason) (
            increase(dishstream_dead_letters_total[15m]) > 0
            or (dishstream_dead_letters_total > 0 unless last_over_time(dishstream_dead_letters_total[1d] offset 15m))
          )
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.role }} worker has produced dead letters with reason {{ $labels.reason }}.
          runbook: docs/runbook.md#dishstreamdeadletters
