# promtool test rules alerts.test.yml
#
# Series have one sample a minute. Each check lists all alerts that fire at its time.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node that is away, but not a restart or another job
    interval: 1m
    input_series:
      - {series: 'up{job="freshgate", instance="a"}', values: 1 0x30}
      - {series: 'up{job="freshgate", instance="b"}', values: 1x8 0 1x20}
      - {series: 'up{job="other"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="FreshgateDown"}', value: 1}]

  - name: no node is connected; one that is connected is enough
    interval: 1m
    input_series:
      - {series: 'freshgate_sync_connected{job="freshgate", instance="a"}', values: 0x30}
      - {series: 'freshgate_sync_connected{job="freshgate", instance="b"}', values: 1x9 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples: [{labels: '{alertname="FreshgateDisconnected"}', value: 1}]

  - name: a connection that was given up, and a standby that stays unfit
    interval: 1m
    input_series:
      - {series: 'freshgate_abandoned_connections_total{job="freshgate", server="target"}', values: 0x4 1x30}
      - {series: 'freshgate_problems{job="freshgate", kind="failover"}', values: 0x4 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="FreshgateConnectionsStalling"}', value: 1}]
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="FreshgateFailoverAtRisk"}', value: 1}]

  - name: restarts that go on between connections
    interval: 1m
    input_series:
      - {series: 'freshgate_sync_restarts_total{job="freshgate", instance="a"}', values: 0+1x30}
      - {series: 'freshgate_sync_connected{job="freshgate", instance="a"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FreshgateReconnecting"}', value: 1}]

  - name: a stop that outlasts maintenance, and is not also called lag
    interval: 1m
    input_series:
      - {series: 'freshgate_sync_started{job="freshgate", instance="a"}', values: 0x30}
      - {series: 'freshgate_lag_seconds{job="freshgate", instance="a"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateStopped"}', value: 1}]

  - name: two nodes that report the same tables in Error
    interval: 1m
    input_series:
      - {series: 'freshgate_tables{job="freshgate", instance="a", state="error"}', values: 0x4 2x9}
      - {series: 'freshgate_tables{job="freshgate", instance="b", state="error"}', values: 0x4 2x9}
      - {series: 'freshgate_tables{job="freshgate", instance="a", state="active"}', values: 7x14}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="FreshgateTableInError"}', value: 1}]

  - name: a skipped table and another time zone that stay, which only the leader knows of
    interval: 1m
    input_series:
      - {series: 'freshgate_problems{job="freshgate", instance="a", kind="skipped_table"}', values: 1x30}
      - {series: 'freshgate_problems{job="freshgate", instance="b", kind="skipped_table"}', values: 0x30}
      - {series: 'freshgate_problems{job="freshgate", instance="a", kind="setting"}', values: 1x10 0x20}
      - {series: 'freshgate_problems{job="freshgate", instance="a", kind="no_triggers"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="FreshgateAnswersDiffer"}', value: 1}]
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FreshgateLeftOut"}', value: 1}]

  - name: a continuous set that lags, but not a timed one
    interval: 1m
    input_series:
      - {series: 'freshgate_leader{job="freshgate", instance="a"}', values: 1x30}
      - {series: 'freshgate_sync_started{job="freshgate", instance="a"}', values: 1x30}
      - {series: 'freshgate_lag_seconds{job="freshgate", instance="a"}', values: 3000x30}
      - {series: 'freshgate_set_lag_seconds{job="freshgate", instance="a", timing="interval"}', values: 3000x30}
      - {series: 'freshgate_set_lag_seconds{job="freshgate", instance="a", timing="continuous"}', values: 0x9 120x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateLagging"}', value: 1}]

  - name: lag with --follow
    interval: 1m
    input_series:
      - {series: 'freshgate_leader{job="freshgate", instance="a"}', values: 0x30}
      - {series: 'freshgate_sync_started{job="freshgate", instance="a"}', values: 1x30}
      - {series: 'freshgate_lag_seconds{job="freshgate", instance="a"}', values: 90x30}
      - {series: 'freshgate_set_lag_seconds{job="freshgate", instance="a", timing="continuous"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="FreshgateLagging"}', value: 1}]

  - name: retries that go on, but not a single one
    interval: 1m
    input_series:
      - {series: 'freshgate_apply_retries_total{job="freshgate", instance="a"}', values: 0 1x60}
      - {series: 'freshgate_load_retries_total{job="freshgate", instance="a"}', values: 0x20 1+1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FreshgateRetrying"}', value: 1}]

  - name: reads that time out, but not those that are cancelled
    interval: 1m
    input_series:
      - {series: 'freshgate_wait_seconds_count{job="freshgate", instance="a", outcome="fresh"}', values: 0+80x30}
      - {series: 'freshgate_wait_seconds_count{job="freshgate", instance="a", outcome="cancelled"}', values: 0+10x30}
      - {series: 'freshgate_wait_seconds_count{job="freshgate", instance="a", outcome="timeout"}', values: 0x9 10+10x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FreshgateReadsFailing"}', value: 1}]

  - name: waits that turn slow
    interval: 1m
    input_series:
      - {series: 'freshgate_wait_seconds_bucket{job="freshgate", instance="a", outcome="fresh", le="5"}', values: 0+100x15 1550+50x20}
      - {series: 'freshgate_wait_seconds_bucket{job="freshgate", instance="a", outcome="fresh", le="10"}', values: 0+100x36}
      - {series: 'freshgate_wait_seconds_bucket{job="freshgate", instance="a", outcome="fresh", le="+Inf"}', values: 0+100x36}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="FreshgateWaitsSlow"}', value: 1}]

  - name: retained WAL
    interval: 1m
    input_series:
      - {series: 'freshgate_retained_wal_bytes{job="freshgate", instance="a"}', values: 40x9 75x9}
      - {series: 'freshgate_retained_wal_limit_bytes{job="freshgate", instance="a"}', values: 100x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateRetainedWalHigh"}', value: 1}]

  - name: the spool
    interval: 1m
    input_series:
      - {series: 'freshgate_spool_bytes{job="freshgate", instance="a"}', values: 40x9 75x9}
      - {series: 'freshgate_spool_limit_bytes{job="freshgate", instance="a"}', values: 100x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateSpoolHigh"}', value: 1}]

  - name: clients
    interval: 1m
    input_series:
      - {series: 'freshgate_clients{job="freshgate", instance="a"}', values: 80x9 95x9}
      - {series: 'freshgate_clients_limit{job="freshgate", instance="a"}', values: 100x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateClientsNearLimit"}', value: 1}]

  - name: a slow line on one node, and refusals on another
    interval: 1m
    input_series:
      - {series: 'freshgate_pool_longest_wait_seconds{job="freshgate", instance="a"}', values: 0.5x9 3x7 0x20}
      - {series: 'freshgate_pool_refusals_total{job="freshgate", instance="b", reason="timeout"}', values: 0x24 1+1x12}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgatePoolExhausted"}', value: 1}]
      - expr: *firing
        eval_time: 22m
        exp_samples: []
      - expr: *firing
        eval_time: 33m
        exp_samples: [{labels: '{alertname="FreshgatePoolExhausted"}', value: 1}]

  - name: routing
    interval: 1m
    input_series:
      - {series: 'freshgate_replica_up{job="freshgate", instance="a", server="b"}', values: 1x9 0x4 1x30}
      - {series: 'freshgate_routed_total{job="freshgate", to="target", reason="eligible"}', values: 0+100x44}
      - {series: 'freshgate_routed_total{job="freshgate", to="source", reason="write"}', values: 0+100x44}
      - {series: 'freshgate_routed_total{job="freshgate", to="source", reason="lag"}', values: 0+5x19 120+20x24}
    promql_expr_test:
      - expr: *firing
        eval_time: 13m
        exp_samples: [{labels: '{alertname="FreshgateReplicaDown"}', value: 1}]
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="FreshgateFailingBack"}', value: 1}]

  - name: memory
    interval: 1m
    input_series:
      - {series: 'freshgate_client_memory_refusals_total{job="freshgate", instance="a"}', values: 0x9 1+1x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="FreshgateOutOfMemory"}', value: 1}]

  - name: reloads
    interval: 1m
    input_series:
      - {series: 'freshgate_config_reload_failed{job="freshgate", instance="a"}', values: 0x9 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FreshgateReloadFailed"}', value: 1}]

  - name: a certificate with 14 days and 10 minutes left, and a node without one
    interval: 1m
    input_series:
      - {series: 'freshgate_tls_certificate_expiry_timestamp_seconds{job="freshgate", instance="a"}', values: 1210200x19}
      - {series: 'freshgate_tls_certificate_expiry_timestamp_seconds{job="freshgate", instance="b"}', values: 0x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="FreshgateCertificateExpiring"}', value: 1}]
