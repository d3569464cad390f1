groups:
  - name: ekphra
    rules:
      - alert: EkphraDown
        expr: absent(up{job="$job"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No Ekphra pod answers.}
      - alert: EkphraNotReady
        expr: max by (cause) (ekphra_unready{job="$job"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A pod can't do its work ({{ $labels.cause }}). Its /readyz says why."}
      - alert: EkphraPartitionStalled
        expr: max by (topic, partition) (ekphra_kafka_oldest_seconds{job="$job"}) > 300
        labels: {severity: critical}
        annotations: {summary: "A record of {{ $labels.topic }}/{{ $labels.partition }} has been in hand for five minutes."}
      - alert: EkphraBacklogGrowing
        expr: >-
          sum by (group) (max by (group, topic, partition) (ekphra_kafka_lag_records{job="$job"})) > $backlog and
          deriv(sum by (group) (max by (group, topic, partition) (ekphra_kafka_lag_records{job="$job"}))[15m:1m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.group }} is far behind, and isn't catching up."}
      - alert: EkphraSourcesFailing
        expr: >-
          sum(rate(ekphra_waits_total{job="$job", cause="source"}[10m]))
          > sum(rate(ekphra_results_total{job="$job", transport="kafka", outcome="ok"}[10m]) or vector(0))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: More fetches fail than images are captioned. Parked records will become dead letters.}
      - alert: EkphraTopicGrowing
        expr: max by (topic) (ekphra_kafka_cleanup_failing{job="$job"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The finished records of {{ $labels.topic }} can't be deleted."}
      - alert: EkphraWaiting
        expr: sum by (cause) (rate(ekphra_waits_total{job="$job", cause!="source"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Work has been waiting for the {{ $labels.cause }} for ten minutes."}
      - alert: EkphraDeadLetters
        expr: >-
          sum(rate(ekphra_kafka_dead_letters_total{job="$job"}[15m]))
          > 0.05 * sum(rate(ekphra_results_total{job="$job", transport="kafka"}[15m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Over 5% of records are being set aside.}
      - alert: EkphraCallsFailing
        expr: >-
          sum(rate(ekphra_results_total{job="$job", transport!="kafka",
          outcome=~"overloaded|unavailable|internal|model_mismatch"}[5m]))
          > 0.05 * sum(rate(ekphra_results_total{job="$job", transport!="kafka"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 5% of calls fail through no fault of their image.}
