# Generated from alerts.yaml: make k8s/components/prometheus/rules.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: threshold
spec:
  # docs/operations.md says what to do for each. The scrape job must be named "threshold".
  # Rules that sum workers do so by namespace, which keeps deployments apart; without that label they sum all.
  groups:
    - name: threshold
      rules:
        - alert: ThresholdNoWorkers
          expr: absent(up{job="threshold"} == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No worker answers, so no parent is decided.
        - alert: ThresholdWorkerDown
          expr: up{job="threshold"} == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} does not answer."
        - alert: ThresholdWorkerRestarting
          expr: changes(process_start_time_seconds{job="threshold"}[15m]) >= 3
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} keeps stopping."
        - alert: ThresholdWorkerNotReady
          expr: threshold_ready == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} has been joining, restoring or catching up for 10 minutes."
        - alert: ThresholdStandbyBehind
          expr: threshold_standby_caught_up == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "The standby of partition {{ $labels.partition }} on {{ $labels.instance }} has not caught up."
        - alert: ThresholdKafkaUnreachable
          expr: rate(threshold_kafka_retries_total[2m]) > 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} keeps retrying requests to Kafka."
        - alert: ThresholdStalled
          expr: threshold_stalled_seconds > 60
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} cannot {{ $labels.work }}: {{ $labels.cause }}."
        - alert: ThresholdThrottled
          expr: rate(threshold_kafka_throttled_seconds_total[2m]) > 0.25
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A Kafka quota holds back the {{ $labels.request }} requests of {{ $labels.instance }}."
        - alert: ThresholdLagHigh
          expr: sum by (namespace) (threshold_lag_offsets) > 1000000
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The workers are {{ $value | humanize }} offsets behind."
        - alert: ThresholdCommitsSlow
          expr: histogram_quantile(0.9, rate(threshold_commit_duration_seconds_bucket[5m])) > 2.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One commit in ten on {{ $labels.instance }} takes over 2.5 s."
        - alert: ThresholdDeadlinesHeld
          expr: threshold_deadline_held_offsets and on (job, instance) threshold_deadline_wait_seconds > 120
          labels: {severity: critical}
          annotations:
            summary: "Deadlines wait for unread records on {{ $labels.topic }}[{{ $labels.partition }}]."
        - alert: ThresholdDeadlinesOnHold
          expr: threshold_deadlines_on_hold == 1
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} has run with hold_deadlines for an hour."
        - alert: ThresholdSettingsDiffer
          expr: max by (namespace) (threshold_differing_settings) > 0
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: The workers have different rules, so equal parents may end differently.
        - alert: ThresholdParentStuck
          expr: max by (namespace) (threshold_oldest_open_parent_age_seconds) > 4 * 3600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A parent has been open for {{ $value | humanizeDuration }}."
        - alert: ThresholdRejects
          expr: sum by (namespace, code) (increase(threshold_rejects_total[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "Records are refused as {{ $labels.code }}."
