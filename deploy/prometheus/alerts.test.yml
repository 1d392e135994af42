# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a stalled replica or an idle role with lag is a stall, and a busy role with lag is not
    interval: 1m
    input_series:
      - {series: 'dishstream_stalled{role="text", instance="a"}', values: 0x20}
      - {series: 'dishstream_stalled{role="text", instance="b"}', values: 0x9 1x10}
      - {series: 'dishstream_lag_records{role="vision", topic="images"}', values: 0x5 40x15}
      - {series: 'dishstream_records_in_total{role="vision", topic="images"}', values: 7x20}
      - {series: 'dishstream_lag_records{role="learner", topic="examples"}', values: 900x20}
      - {series: 'dishstream_records_in_total{role="learner", topic="examples"}', values: 0+50x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: DishstreamStalled}
      - eval_time: 15m
        alertname: DishstreamStalled
        exp_alerts:
          - exp_labels: {role: text, severity: page}
            exp_annotations:
              summary: The text worker has lag and is processing no records.
              runbook: docs/runbook.md#dishstreamstalled
          - exp_labels: {role: vision, severity: page}
            exp_annotations:
              summary: The vision worker has lag and is processing no records.
              runbook: docs/runbook.md#dishstreamstalled

  - name: a role is missing when it is absent or never ready, but not while one replica is ready
    interval: 1m
    input_series:
      - {series: 'dishstream_ready{role="text", instance="a"}', values: 1x20}
      - {series: 'dishstream_ready{role="text", instance="b"}', values: 0x20}
      - {series: 'dishstream_ready{role="vision"}', values: 0x20}
      - {series: 'dishstream_ready{role="learner"}', values: 1 1 stale}
      - {series: 'dishstream_ready{role="api"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: DishstreamWorkerMissing}
      - eval_time: 15m
        alertname: DishstreamWorkerMissing
        exp_alerts:
          - exp_labels: {role: catalog, severity: page}
            exp_annotations:
              summary: No catalog worker is ready.
              runbook: docs/runbook.md#dishstreamworkermissing
          - exp_labels: {role: learner, severity: page}
            exp_annotations:
              summary: No learner worker is ready.
              runbook: docs/runbook.md#dishstreamworkermissing
          - exp_labels: {role: vision, severity: page}
            exp_annotations:
              summary: No vision worker is ready.
              runbook: docs/runbook.md#dishstreamworkermissing

  - name: an outage of the log pages, and a brief one does not
    interval: 1m
    input_series:
      - {series: 'dishstream_log_up{role="text"}', values: 1 0 1 1 0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: DishstreamLogUnreachable}
      - eval_time: 7m
        alertname: DishstreamLogUnreachable
        exp_alerts:
          - exp_labels: {role: text, severity: page}
            exp_annotations:
              summary: The text worker cannot reach the log.
              runbook: docs/runbook.md#dishstreamlogunreachable

  - name: lag that keeps growing pages, and a large upload that drains does not
    interval: 1m
    input_series:
      - {series: 'dishstream_lag_records{role="text", topic="dishes"}', values: 0+500x30}
      - {series: 'dishstream_lag_records{role="vision", topic="images"}', values: 0 0 900000-1000x28}
    alert_rule_test:
      - {eval_time: 10m, alertname: DishstreamLagGrowing}
      - eval_time: 20m
        alertname: DishstreamLagGrowing
        exp_alerts:
          - exp_labels: {role: text, topic: dishes, severity: page}
            exp_annotations:
              summary: The text worker has growing lag on dishes.
              runbook: docs/runbook.md#dishstreamlaggrowing

  - name: a constant lag of the catalog fires, and that of another role does not
    interval: 1m
    input_series:
      - {series: 'dishstream_lag_records{role="catalog", topic="dishes"}', values: 0x9 6000x20}
      - {series: 'dishstream_lag_records{role="vision", topic="images"}', values: 6000x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: DishstreamCatalogLagging}
      - eval_time: 27m
        alertname: DishstreamCatalogLagging
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: The catalog worker is over 5,000 records behind.
              runbook: docs/runbook.md#dishstreamcataloglagging

  - name: one drift alarm fires at once and resolves automatically
    interval: 1m
    input_series:
      - {series: 'dishstream_drift_alarms_total{role="text", signal="unknown_words"}', values: 0x5 1x30}
      - {series: 'dishstream_drift_alarms_total{role="learner", signal="error"}', values: 0x35}
    alert_rule_test:
      - {eval_time: 5m, alertname: DishstreamDrift}
      - eval_time: 6m
        alertname: DishstreamDrift
        exp_alerts:
          - exp_labels: {signal: unknown_words, severity: ticket}
            exp_annotations:
              summary: Drift detected (unknown_words). The console describes the change.
              runbook: docs/runbook.md#dishstreamdrift
      - {eval_time: 25m, alertname: DishstreamDrift}

  - name: sustained forgetting of one class fires, and a transient drop does not
    interval: 1m
    input_series:
      - {series: 'dishstream_forgetting_ratio{part="text", source="a", class="thai"}', values: 0x2 0.3x25}
      - {series: 'dishstream_forgetting_ratio{part="text", source="a", class="goan"}', values: 0.01x27}
      - {series: 'dishstream_forgetting_ratio{part="photo", source="a", class="leek"}', values: 0.4x9 0.02x17}
    alert_rule_test:
      - {eval_time: 16m, alertname: DishstreamForgetting}
      - eval_time: 20m
        alertname: DishstreamForgetting
        exp_alerts:
          - exp_labels: {part: text, severity: ticket}
            exp_annotations:
              summary: The text model has lost 30% on one source and class.
              runbook: docs/runbook.md#dishstreamforgetting

  - name: a sustained refusal pages, and a transient one does not
    interval: 1m
    input_series:
      - {series: 'dishstream_gate_refusing{part="text"}', values: 0x2 1x20}
      - {series: 'dishstream_gate_refusing{part="photo"}', values: 0 1 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: DishstreamSnapshotsRefused}
      - eval_time: 15m
        alertname: DishstreamSnapshotsRefused
        exp_alerts:
          - exp_labels: {part: text, severity: page}
            exp_annotations:
              summary: The gate refuses the text model, so its updates are not served.
              runbook: docs/runbook.md#dishstreamsnapshotsrefused

  - name: dead letters fire, also the first of a new reason, and resolve automatically
    interval: 1m
    input_series:
      - {series: 'dishstream_dead_letters_total{role="text", reason="invalid_json"}', values: 0x19 3x30}
      - {series: 'dishstream_dead_letters_total{role="text", reason="too_large"}', values: 0x50}
      - {series: 'dishstream_dead_letters_total{role="vision", reason="timeout"}', values: _x20 1x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: DishstreamDeadLetters}
      - eval_time: 22m
        alertname: DishstreamDeadLetters
        exp_alerts:
          - exp_labels: {role: text, reason: invalid_json, severity: ticket}
            exp_annotations:
              summary: The text worker has produced dead letters with reason invalid_json.
              runbook: docs/runbook.md#dishstreamdeadletters
          - exp_labels: {role: vision, reason: timeout, severity: ticket}
            exp_annotations:
              summary: The vision worker has produced dead letters with reason timeout.
              runbook: docs/runbook.md#dishstreamdeadletters
      - {eval_time: 40m, alertname: DishstreamDeadLetters}

  - name: a quarantine alerts until it is decided, and a refutation while it lasts
    interval: 1m
    input_series:
      - {series: 'dishstream_quarantined_examples{source="goa"}', values: 700x5 stale}
      - {series: 'dishstream_claims_refuted{source="goa", label="type"}', values: 1x5 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: DishstreamQuarantine}
      - {eval_time: 10m, alertname: DishstreamClaimsRefuted}
      - eval_time: 3m
        alertname: DishstreamQuarantine
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A quarantine holds 700 examples, which await a decision.
              runbook: docs/runbook.md#dishstreamquarantine
      - eval_time: 3m
        alertname: DishstreamClaimsRefuted
        exp_alerts:
          - exp_labels: {source: goa, label: type, severity: page}
            exp_annotations:
              summary: Audits refute the target precision of type claims for source goa.
              runbook: docs/runbook.md#dishstreamclaimsrefuted

  - name: a high null rate alerts only for a source with enough dishes
    interval: 1m
    input_series:
      - {series: 'dishstream_source_answers_total{source="goa", label="type", outcome="answered"}', values: 0+57x30}
      - {series: 'dishstream_source_answers_total{source="goa", label="type", outcome="unknown_term"}', values: 0+43x30}
      - {series: 'dishstream_source_answers_total{source="kiosk", label="type", outcome="no_food"}', values: 0+1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: DishstreamNullRate}
      - eval_time: 25m
        alertname: DishstreamNullRate
        exp_alerts:
          - exp_labels: {source: goa, severity: ticket}
            exp_annotations:
              summary: Source goa has a null type for 43% of its dishes.
              runbook: docs/runbook.md#dishstreamnullrate
