# For `promtool test rules`: each alert fires on its fault, and not on what only looks like it.
rule_files: [../charts/tickstack-operator/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{stack="s", role="rdb", instance="down"}', values: 0x90}
      - {series: 'up{instance="another program"}', values: 0x90}
      - {series: 'tickstack_ready{instance="restarted"}', values: 1x78 0 0 1x10}
      - {series: 'tickstack_degraded{instance="degraded"}', values: 1x90}
      - {series: 'tickstack_diverted{shard="0"}', values: 0x90}
      - {series: 'tickstack_diverted{shard="1"}', values: 1x90}
      - {series: 'tickstack_follower_lag_seconds{instance="behind"}', values: 0+60x90}
      - {series: 'tickstack_follower_lag_seconds{instance="prompt"}', values: 5x90}
      - {series: 'tickstack_subscriber_lag_seconds{instance="slow"}', values: 0+30x90}
      - {series: 'tickstack_rejected_batches_total{reason="type"}', values: 0x78 1x12}
      - {series: 'tickstack_rejected_batches_total{reason="shape"}', values: 7x90}
      - {series: 'tickstack_rows_total{table="silent"}', values: 0+600x70 42000x20}
      - {series: 'tickstack_rows_total{table="busy"}', values: 0+600x90}
      - {series: 'tickstack_rows_total{table="unused"}', values: 0x90}
      - {series: 'tickstack_end_of_day_pending_dates{instance="late"}', values: 1x90}
      - {series: 'tickstack_end_of_day_pending_dates{instance="merging"}', values: 0x60 1x30}
      - {series: 'tickstack_disk_size_bytes{instance="filling"}', values: 1000x90}
      - {series: 'tickstack_disk_free_bytes{instance="filling"}', values: 700-5x90}
      - {series: 'tickstack_disk_size_bytes{instance="steady"}', values: 1000x90}
      - {series: 'tickstack_disk_free_bytes{instance="steady"}', values: 300x90}
      - {series: 'tickstack_backup_age_seconds{instance="old"}', values: 400000x90}
      - {series: 'tickstack_backup_age_seconds{instance="weekend"}', values: 260000x90}
    promql_expr_test:
      - expr: count by (alertname, instance, shard, reason, table) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {value: 1, labels: '{alertname="TickStackProcessDown", instance="down"}'}
          - {value: 1, labels: '{alertname="TickStackProcessDegraded", instance="degraded"}'}
          - {value: 1, labels: '{alertname="TickStackShardDiverted", shard="1"}'}
          - {value: 1, labels: '{alertname="TickStackShardBehind", instance="behind"}'}
          - {value: 1, labels: '{alertname="TickStackSubscriberBehind", instance="slow"}'}
          - {value: 1, labels: '{alertname="TickStackRowsRejected", reason="type"}'}
          - {value: 1, labels: '{alertname="TickStackTableSilent", table="silent"}'}
          - {value: 1, labels: '{alertname="TickStackRollLate", instance="late"}'}
          - {value: 1, labels: '{alertname="TickStackDiskFilling", instance="filling"}'}
          - {value: 1, labels: '{alertname="TickStackBackupOld", instance="old"}'}
  # Both tables stop after a week and an hour. Only one did so at that time a week before.
  - interval: 1m
    input_series:
      - {series: 'tickstack_rows_total{table="closed"}', values: 0+60x60 3600x60 3600+60x10018 604680x20}
      - {series: 'tickstack_rows_total{table="broken"}', values: 0+60x10140 608400x20}
    promql_expr_test:
      - expr: count by (table) (ALERTS{alertstate="firing"})
        eval_time: 10155m
        exp_samples:
          - {value: 1, labels: '{table="broken"}'}
