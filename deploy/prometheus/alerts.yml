# The thresholds suit reads that wait for seconds. Adjust them to your WAITFORDATA.
groups:
  - name: freshgate
    rules:
      - alert: FreshgateDown
        expr: up{job=~"freshgate.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: "Start it. While no node runs, the source keeps WAL for the slot."

      - alert: FreshgateDisconnected
        expr: max by (job) (freshgate_sync_connected) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No changes flow from the source, so waiting reads time out."
          description: "freshgate status gives the cause. It goes on by itself once that is removed."

      - alert: FreshgateReconnecting
        expr: |
          sum by (job) (increase(freshgate_sync_restarts_total[10m])) > 5
          and max by (job) (freshgate_sync_connected) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Synchronization keeps starting over."
          description: "The leader's log gives each cause."

      - alert: FreshgateConnectionsStalling
        expr: increase(freshgate_abandoned_connections_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Connections from {{ $labels.instance }} to the {{ $labels.server }} have gone silent."
          description: "Freshgate replaces them. Look for a frozen server, or a relay or firewall that drops them."

      - alert: FreshgateFailoverAtRisk
        expr: max by (job) (freshgate_problems{kind="failover"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A failover of the source would cost a reload or an operator."
          description: "SHOW PROBLEMS gives the cause and the remedy."

      - alert: FreshgateStopped
        expr: max by (job) (freshgate_sync_started) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Synchronization is stopped, so waiting reads fail and WAL piles up."
          description: "Run START SYNC on the console."

      - alert: FreshgateTableInError
        expr: max by (job) (freshgate_tables{state="error"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Tables in Error: {{ $value }}. Waiting reads of them fail."
          description: "SHOW PROBLEMS gives the cause and the remedy."

      - alert: FreshgateLeftOut
        expr: max by (job, kind) (freshgate_problems{kind=~"object_error|skipped_table|missing_index|missing_check"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The target lacks what the source has ({{ $labels.kind }}: {{ $value }})."
          description: "SHOW PROBLEMS gives the cause and the remedy."

      - alert: FreshgateAnswersDiffer
        expr: max by (job, kind) (freshgate_problems{kind=~"row_security|locale|setting"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The target answers some queries differently ({{ $labels.kind }}: {{ $value }})."
          description: "SHOW PROBLEMS gives the difference and the remedy."

      # Sets with timed cycles lag by design. With --follow there are no sets, and no leader.
      - alert: FreshgateLagging
        expr: |
          (
            max by (job) (freshgate_set_lag_seconds{timing="continuous"} and on (job, instance) freshgate_leader == 1)
            or max by (job) (freshgate_lag_seconds)
          ) > 60
          and max by (job) (freshgate_sync_started) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A table is {{ $value | humanizeDuration }} behind."
          description: "freshgate status names the table and what holds it up."

      - alert: FreshgateRetrying
        expr: sum by (job) (rate(freshgate_apply_retries_total[5m]) + rate(freshgate_load_retries_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Changes or loads keep failing and being tried again."
          description: "freshgate status gives the cause, such as a lock or a full disk on the target."

      - alert: FreshgateReadsFailing
        expr: |
          sum by (job) (rate(freshgate_wait_seconds_count{outcome=~"timeout|not_running|invalid_state|deadlock"}[5m]))
          / sum by (job) (rate(freshgate_wait_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the waiting reads fail."
          description: "Each error's DETAIL names the tables, and its HINT the remedy."

      - alert: FreshgateWaitsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(freshgate_wait_seconds_bucket{outcome="fresh"}[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One waiting read in a hundred waits over 5 s."
          description: "SHOW WAITERS names the tables that they wait for."

      - alert: FreshgateRetainedWalHigh
        expr: freshgate_retained_wal_bytes / freshgate_retained_wal_limit_bytes > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The WAL kept on the source is at {{ $value | humanizePercentage }} of its limit."
          description: "At the limit, tables go to Error. Start what is stopped, or DISABLE the table that lags."

      - alert: FreshgateSpoolHigh
        expr: freshgate_spool_bytes / freshgate_spool_limit_bytes > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spool is at {{ $value | humanizePercentage }} of its limit."
          description: "At the limit, a table goes to Error. Start what is stopped, or DISABLE the table that lags."

      - alert: FreshgateClientsNearLimit
        expr: freshgate_clients / freshgate_clients_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its clients."
          description: "Raise proxy.max_connections and the target's max_connections, or use --pool transaction."

      - alert: FreshgatePoolExhausted
        expr: freshgate_pool_longest_wait_seconds > 1 or sum without (reason) (increase(freshgate_pool_refusals_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} keep waiting for a connection, or get none."
          description: "SHOW POOLS has the role. Raise proxy.pool_size, or shorten transactions and what pins connections."

      - alert: FreshgateReplicaDown
        expr: freshgate_replica_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the replica {{ $labels.server }}."
          description: "Its reads run elsewhere until it is back. SHOW SERVERS has the cause."

      - alert: FreshgateFailingBack
        expr: >-
          9 * sum by (job) (rate(freshgate_routed_total{to="source", reason=~"lag|not_running|invalid_state|replica_.*"}[5m]))
          > sum by (job) (rate(freshgate_routed_total{to="target"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the eligible reads of {{ $labels.job }} run on the source."
          description: "freshgate_routed_total has the reason, and SHOW SERVERS each replica's state and lag."

      - alert: FreshgateOutOfMemory
        expr: increase(freshgate_client_memory_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests for want of memory."
          description: "Raise proxy.max_memory_megabytes, or have clients send less at a time and close prepared statements."

      - alert: FreshgateReloadFailed
        expr: freshgate_config_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its settings, and would not start with them."
          description: "Its log says why. Correct the config file or the certificate, and reload again."

      - alert: FreshgateCertificateExpiring
        expr: (freshgate_tls_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          description: "Replace the files in tls_cert and tls_key, then send SIGHUP or run RELOAD CONFIG."
