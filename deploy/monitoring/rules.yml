# For the people who run Tocsin. Patients' alerts never go through Prometheus.
groups:
  - name: tocsin
    rules:
      - alert: TocsinDown
        expr: absent(up{job="tocsin"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No Tocsin worker answers, so nothing alerts."}
      - alert: TocsinFeedSilent
        expr: max by (feed) (tocsin_feed_silent) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The feed {{ $labels.feed }} is silent."}
      - alert: TocsinBehind
        expr: max by (lane) (tocsin_oldest_work_seconds{lane!="risk_scores"}) > 120
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.lane }} lane is minutes behind."}
      - alert: TocsinRiskScoresBehind
        expr: max(tocsin_oldest_work_seconds{lane="risk_scores"}) > 300
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Risk scores are minutes behind. Rules still alert."}
      - alert: TocsinRetrying
        expr: max by (lane) (tocsin_retried_work) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Work in {{ $labels.lane }} keeps failing and is being retried."}
      - alert: TocsinDeadLetters
        expr: max by (stage) (tocsin_dead_letters) > 0
        labels: {severity: critical}
        annotations: {summary: "The stage {{ $labels.stage }} gave up on an item. See tocsin dead-letters list."}
      - alert: TocsinDatabaseUnusable
        expr: min(tocsin_part_up{part="database"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A worker cannot write to the database, so it alerts on nothing new."}
      - alert: TocsinPartFailing
        expr: min by (part) (tocsin_part_up{part!="database"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Every step of {{ $labels.part }} fails. /readyz gives the cause."}
      - alert: TocsinBusLag
        expr: max by (feed) (tocsin_feed_lag_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Messages of {{ $labels.feed }} wait minutes on the bus."}
      - alert: TocsinSenderClockWrong
        expr: max by (sender, clock) (abs(tocsin_sender_clock_offset_seconds)) > 300
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.clock }} clock of {{ $labels.sender }} is over 5 minutes off. Run tocsin doctor."}
      - alert: TocsinDroppingFutureValues
        expr: max by (sender) (tocsin_sender_future_values) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Values of {{ $labels.sender }} are dated in the future and dropped. Run tocsin doctor."}
      - alert: TocsinNotDelivering
        expr: min_over_time(max by (destination) (tocsin_pending_deliveries{destination!="risk"})[5m:30s]) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Events for {{ $labels.destination }} are not getting through."}
      - alert: TocsinPagesOverdue
        expr: max by (destination) (tocsin_overdue_pages) > 0
        labels: {severity: critical}
        annotations: {summary: "Pages have not reached {{ $labels.destination }} in time. Tell the units to watch the board."}
      - alert: TocsinPagesDeliveredLate
        expr: sum by (destination) (increase(tocsin_late_pages_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Pages reached {{ $labels.destination }} late. The audit trail has each delay."}
      - alert: TocsinModelDown
        expr: min by (model) (tocsin_model_up) == 0
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.model }} model is down or fails its calls. Rules still alert."}
      - alert: TocsinQuarantining
        expr: sum(rate(tocsin_inputs_total{outcome="quarantined"}[10m])) / sum(rate(tocsin_inputs_total[10m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 2% of the inputs are being quarantined."}
      - alert: TocsinSlowToAcknowledge
        expr: histogram_quantile(0.5, sum by (le) (rate(tocsin_acknowledge_seconds_bucket{priority="critical"}[6h]))) > 900
        labels: {severity: warning}
        annotations: {summary: "Half of the critical alerts wait over 15 minutes for a clinician."}
      - alert: TocsinModelDrifted
        expr: max by (model, kind, name) (tocsin_drifting) == 1
        for: 3h
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.kind }} of {{ $labels.name }} has drifted from the calibration data of {{ $labels.model }}."}
      - record: tocsin:film_score:mean1d
        expr: |
          sum by (finding, view, device) (increase(tocsin_film_score_sum[1d]))
            / (sum by (finding, view, device) (increase(tocsin_film_score_count[1d])) > 30)
      - alert: TocsinFilmScoresDrifted
        expr: abs(ln(tocsin:film_score:mean1d / avg_over_time(tocsin:film_score:mean1d[7d] offset 1d))) > 0.69
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "Scores for {{ $labels.finding }} on {{ $labels.device }} ({{ $labels.view }}) have doubled or halved."}
