# A Prometheus rule file. It needs the target labels stack, role, shard and instance; see docs/monitoring.md.
groups:
  - name: tickstack
    rules:
      - alert: TickStackProcessDown
        expr: up{stack!="", role!=""} == 0 or tickstack_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.stack }} is not serving."
          action: Run `tickstack status` to see what it waits for. If it is down, read its last log lines and its pod's events.

      - alert: TickStackProcessDegraded
        expr: tickstack_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.stack }} reports trouble."
          action: Run `tickstack status`, whose detail gives the cause.

      - alert: TickStackShardDiverted
        expr: max by (namespace, stack, shard) (tickstack_diverted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.stack }} stores nothing, so its new rows go to the others.
          action: Bring its tickerplant back, or give its log volume room. Do not restart the routers, which hold its last rows.

      - alert: TickStackShardBehind
        expr: tickstack_follower_lag_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.follower }} of {{ $labels.stack }} is {{ $value | humanizeDuration }} behind its log."
          action: Run `tickstack status`. An rdb at its memoryCap waits for its wdb; one that is silent is safe to restart; a busy one needs CPU or more shards.

      - alert: TickStackSubscriberBehind
        expr: tickstack_subscriber_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A subscriber of user {{ $labels.user }} on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind.
          action: It delays nobody and misses nothing while the logs are kept. Tell its owner, and find it by its handle in `.ts.clients`.

      - alert: TickStackRowsRejected
        expr: sum by (namespace, stack, reason) (increase(tickstack_rejected_batches_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stack }} is refusing batches ({{ $labels.reason }}), and an async feed is not told."
          action: Run `tickstack rejected` for the reasons. Mend the feed or the manifest, and replay them before a router restarts.

      # A table that was as quiet at this time last week, as after the close, does not count.
      - alert: TickStackTableSilent
        expr: |
          sum by (namespace, stack, table) (rate(tickstack_rows_total[5m])) == 0
          and sum by (namespace, stack, table) (rate(tickstack_rows_total[1h] offset 5m)) > 0.1
          unless sum by (namespace, stack, table) (rate(tickstack_rows_total[5m] offset 1w)) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Table {{ $labels.table }} of {{ $labels.stack }} was busy, and has had no row for five minutes.
          action: Look for its feed in `.ts.clients` and its batches in `tickstack rejected`. If it is in neither, restart the feed.

      - alert: TickStackRollLate
        expr: tickstack_end_of_day_pending_dates > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.stack }} has not finished end of day after an hour.
          action: Queries still work. `tickstack status` gives the wdb's step or failure; mend that, and it is tried again.

      - alert: TickStackDiskFilling
        expr: |
          tickstack_disk_free_bytes / tickstack_disk_size_bytes < 0.1
          or tickstack_disk_free_bytes / tickstack_disk_size_bytes < 0.4 and predict_linear(tickstack_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The volume of {{ $labels.instance }} of {{ $labels.stack }} has {{ $value | humanizePercentage }} left.
          action: Raise `storage.logSize` for a tickerplant, `storage.size` for a wdb, or `storage.checkpointSize` for a pipeline; or shorten retention.

      # Four days and a little, so that a long weekend with no roll does not count.
      - alert: TickStackBackupOld
        expr: tickstack_backup_age_seconds > 100 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stack }} has had no backup for {{ $value | humanizeDuration }}."
          action: "`tickstack status` gives the failure under wdb-0. Run `tickstack backup` by hand meanwhile."
