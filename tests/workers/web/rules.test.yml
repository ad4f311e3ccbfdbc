rule_files: [../../../deploy/monitoring/rules.yml]
evaluation_interval: 1m
tests:
  - name: each alert fires when its fault begins, and not before
    interval: 1m
    input_series:
      - {series: 'up{job="tocsin"}', values: 1x20 0x20}
      - {series: 'tocsin_feed_silent{feed="LAB"}', values: 0x20 1x20}
      - {series: 'tocsin_oldest_work_seconds{lane="risk"}', values: 1x20 600x20}
      - {series: 'tocsin_oldest_work_seconds{lane="risk_scores"}', values: 100x20 600x20}
      - {series: 'tocsin_retried_work{lane="notes"}', values: 0x5 2x3 0x10 2x20}
      - {series: 'tocsin_dead_letters{stage="imaging"}', values: 0x20 1x20}
      - {series: 'tocsin_part_up{part="database"}', values: 1x20 0x20}
      - {series: 'tocsin_part_up{part="intake"}', values: 1x5 0 1x13 0x20}
      - {series: 'tocsin_sender_clock_offset_seconds{sender="LAB", clock="message"}', values: -20x20 -660x20}
      - {series: 'tocsin_sender_future_values{sender="LAB"}', values: 0x20 1x20}
      - {series: 'tocsin_feed_lag_seconds{feed="LAB"}', values: 1x20 600x20}
      - {series: 'tocsin_pending_deliveries{destination="pager"}', values: 0x5 3 0x14 2x20}
      - {series: 'tocsin_model_up{model="film"}', values: 1x20 0x20}
      - {series: 'tocsin_inputs_total{outcome="used"}', values: 0+100x40}
      - {series: 'tocsin_inputs_total{outcome="quarantined"}', values: 0+1x20 20+30x20}
      - {series: 'tocsin_acknowledge_seconds_bucket{priority="critical", le="900"}', values: 0+1x20 20x20}
      - {series: 'tocsin_acknowledge_seconds_bucket{priority="critical", le="3600"}', values: 0+1x20 20+5x20}
      - {series: 'tocsin_acknowledge_seconds_bucket{priority="critical", le="+Inf"}', values: 0+1x20 20+5x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 19m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 38m
        exp_samples:
          - {labels: '{alertname="TocsinDown"}', value: 1}
          - {labels: '{alertname="TocsinFeedSilent"}', value: 1}
          - {labels: '{alertname="TocsinBehind"}', value: 1}
          - {labels: '{alertname="TocsinRiskScoresBehind"}', value: 1}
          - {labels: '{alertname="TocsinRetrying"}', value: 1}
          - {labels: '{alertname="TocsinDeadLetters"}', value: 1}
          - {labels: '{alertname="TocsinDatabaseUnusable"}', value: 1}
          - {labels: '{alertname="TocsinPartFailing"}', value: 1}
          - {labels: '{alertname="TocsinSenderClockWrong"}', value: 1}
          - {labels: '{alertname="TocsinDroppingFutureValues"}', value: 1}
          - {labels: '{alertname="TocsinBusLag"}', value: 1}
          - {labels: '{alertname="TocsinNotDelivering"}', value: 1}
          - {labels: '{alertname="TocsinModelDown"}', value: 1}
          - {labels: '{alertname="TocsinQuarantining"}', value: 1}
          - {labels: '{alertname="TocsinSlowToAcknowledge"}', value: 1}
  - name: an overdue page fires at once, and a late delivery between two scrapes is still reported
    interval: 1m
    input_series:
      - {series: 'tocsin_overdue_pages{destination="pager", instance="a"}', values: 0x4 2x2 0x40}
      - {series: 'tocsin_overdue_pages{destination="pager", instance="b"}', values: 0x4 2x2 0x40}
      - {series: 'tocsin_late_pages_total{destination="ehr"}', values: 0x9 1x40}
    alert_rule_test:
      - {alertname: TocsinPagesOverdue, eval_time: 4m, exp_alerts: []}
      - alertname: TocsinPagesOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, destination: pager}
            exp_annotations: {summary: Pages have not reached pager in time. Tell the units to watch the board.}
      - {alertname: TocsinPagesOverdue, eval_time: 8m, exp_alerts: []}
      - {alertname: TocsinPagesDeliveredLate, eval_time: 9m, exp_alerts: []}
      - alertname: TocsinPagesDeliveredLate
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, destination: ehr}
            exp_annotations: {summary: Pages reached ehr late. The audit trail has each delay.}
      - {alertname: TocsinPagesDeliveredLate, eval_time: 30m, exp_alerts: []}
  - name: drift is detected per device
    interval: 1h
    input_series:
      - {series: 'tocsin_film_score_count{finding="edema", view="AP", device="A"}', values: 0+10x100}
      - {series: 'tocsin_film_score_sum{finding="edema", view="AP", device="A"}', values: 0+0.5x60 30+2x40}
      - {series: 'tocsin_film_score_count{finding="edema", view="AP", device="B"}', values: 0+10x100}
      - {series: 'tocsin_film_score_sum{finding="edema", view="AP", device="B"}', values: 0+0.5x100}
    alert_rule_test:
      - {alertname: TocsinFilmScoresDrifted, eval_time: 59h, exp_alerts: []}
      - alertname: TocsinFilmScoresDrifted
        eval_time: 80h
        exp_alerts:
          - exp_labels: {severity: warning, finding: edema, view: AP, device: A}
            exp_annotations: {summary: Scores for edema on A (AP) have doubled or halved.}
  - name: only a lasting drift fires
    interval: 1m
    input_series:
      - {series: 'tocsin_drifting{model="risk-1", kind="input", name="spo2"}', values: 1x200}
      - {series: 'tocsin_drifting{model="risk-1", kind="input", name="heart_rate"}', values: 1x100 0x100}
    alert_rule_test:
      - alertname: TocsinModelDrifted
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: warning, model: risk-1, kind: input, name: spo2}
            exp_annotations: {summary: The input of spo2 has drifted from the calibration data of risk-1.}
