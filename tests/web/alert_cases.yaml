# For promtool test rules. Each alert is quiet at the first time, and fires at the second.
rule_files: [../../k8s/components/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="threshold",instance="a"}', values: 0x20}
      - {series: 'up{job="threshold",instance="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {eval_time: 11m, expr: 'ALERTS{alertname="ThresholdNoWorkers",alertstate="firing"}', exp_samples: []}
      - eval_time: 13m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdNoWorkers",alertstate="firing"})'
        exp_samples: [{labels: '{severity="critical"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'up{job="threshold",instance="a"}', values: 1 0 0 1 0x10}
      - {series: 'up{job="other",instance="b"}', values: 0x15}
    promql_expr_test:
      - {eval_time: 8m, expr: 'ALERTS{alertname="ThresholdWorkerDown",alertstate="firing"}', exp_samples: []}
      - eval_time: 10m
        expr: 'sum by (severity, instance, job) (ALERTS{alertname="ThresholdWorkerDown",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning",instance="a",job="threshold"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="threshold"}', values: 1 1 2 2 3 3 4 4}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="ThresholdWorkerRestarting",alertstate="firing"}', exp_samples: []}
      - eval_time: 7m
        expr: 'sum by (severity, job) (ALERTS{alertname="ThresholdWorkerRestarting",alertstate="firing"})'
        exp_samples: [{labels: '{severity="critical",job="threshold"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_ready', values: 0x8 1 0x15}
    promql_expr_test:
      - {eval_time: 19m, expr: 'ALERTS{alertname="ThresholdWorkerNotReady",alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdWorkerNotReady",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_standby_caught_up{partition="3"}', values: 0x8 1 0x35}
    promql_expr_test:
      - {eval_time: 39m, expr: 'ALERTS{alertname="ThresholdStandbyBehind",alertstate="firing"}', exp_samples: []}
      - eval_time: 41m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdStandbyBehind",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_kafka_retries_total', values: 0 5x9 5+60x10}
    promql_expr_test:
      - {eval_time: 13m, expr: 'ALERTS{alertname="ThresholdKafkaUnreachable",alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdKafkaUnreachable",alertstate="firing"})'
        exp_samples: [{labels: '{severity="critical"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_stalled_seconds{work="read t[0]",cause="NoLeader"}', values: 5 65}
    promql_expr_test:
      - {eval_time: 0m, expr: 'ALERTS{alertname="ThresholdStalled",alertstate="firing"}', exp_samples: []}
      - eval_time: 1m
        expr: 'sum by (cause) (ALERTS{alertname="ThresholdStalled",alertstate="firing"})'
        exp_samples: [{labels: '{cause="NoLeader"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_kafka_throttled_seconds_total{request="fetch"}', values: 0+1x9 10+50x10}
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertname="ThresholdThrottled",alertstate="firing"}', exp_samples: []}
      - eval_time: 18m
        expr: 'sum by (request) (ALERTS{alertname="ThresholdThrottled",alertstate="firing"})'
        exp_samples: [{labels: '{request="fetch"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_lag_offsets{partition="0"}', values: 600000x20}
      - {series: 'threshold_lag_offsets{partition="1"}', values: 0x9 600000x10}
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertname="ThresholdLagHigh",alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdLagHigh",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_commit_duration_seconds_bucket{le="2.5"}', values: 0+10x14 140x20}
      - {series: 'threshold_commit_duration_seconds_bucket{le="5"}', values: 0+10x35}
      - {series: 'threshold_commit_duration_seconds_bucket{le="+Inf"}', values: 0+10x35}
    promql_expr_test:
      - {eval_time: 20m, expr: 'ALERTS{alertname="ThresholdCommitsSlow",alertstate="firing"}', exp_samples: []}
      - eval_time: 30m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdCommitsSlow",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_deadline_held_offsets{instance="a",partition="3"}', values: 7x5}
      - {series: 'threshold_deadline_wait_seconds{instance="a"}', values: 0+60x5}
    promql_expr_test:
      - {eval_time: 2m, expr: 'ALERTS{alertname="ThresholdDeadlinesHeld",alertstate="firing"}', exp_samples: []}
      - eval_time: 3m
        expr: 'sum by (severity, instance, partition) (ALERTS{alertname="ThresholdDeadlinesHeld",alertstate="firing"})'
        exp_samples: [{labels: '{severity="critical",instance="a",partition="3"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_oldest_open_parent_age_seconds{partition="0"}', values: 13800+60x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertname="ThresholdParentStuck",alertstate="firing"}', exp_samples: []}
      - eval_time: 17m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdParentStuck",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_rejects_total{code="late"}', values: 4x5 5x5}
      - {series: 'threshold_rejects_total{code="malformed"}', values: 9x11}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="ThresholdRejects",alertstate="firing"}', exp_samples: []}
      - eval_time: 7m
        expr: 'sum by (severity, code) (ALERTS{alertname="ThresholdRejects",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning",code="late"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'threshold_deadlines_on_hold', values: 0 1x70}
      - {series: 'threshold_differing_settings', values: 1x9 0 2x60}
    promql_expr_test:
      - {eval_time: 59m, expr: 'ALERTS{alertname="ThresholdDeadlinesOnHold",alertstate="firing"}', exp_samples: []}
      - eval_time: 62m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdDeadlinesOnHold",alertstate="firing"})'
        exp_samples: [{labels: '{severity="warning"}', value: 1}]
      - {eval_time: 24m, expr: 'ALERTS{alertname="ThresholdSettingsDiffer",alertstate="firing"}', exp_samples: []}
      - eval_time: 27m
        expr: 'sum by (severity) (ALERTS{alertname="ThresholdSettingsDiffer",alertstate="firing"})'
        exp_samples: [{labels: '{severity="critical"}', value: 1}]
