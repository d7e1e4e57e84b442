# For `promtool test rules`. Each case lists every alert that fires, so one too many fails it too.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy pool with a node in maintenance and a tenant whose kernels fault
    interval: 1m
    input_series:
      - {series: 'up{job="telewarp-scheduler", instance="s1"}', values: 1+0x20}
      - {series: 'up{job="other", instance="x"}', values: 0+0x20}
      - {series: 'telewarp_scheduler_store_up{instance="s1"}', values: 1+0x20}
      - {series: 'telewarp_scheduler_store_time_seconds_bucket{instance="s1", le="0.01"}', values: 0+60x20}
      - {series: 'telewarp_scheduler_store_time_seconds_bucket{instance="s1", le="+Inf"}', values: 0+60x20}
      - {series: 'telewarp_scheduler_calls_total{outcome="denied"}', values: 0+1x20}
      - {series: 'telewarp_pool_available_gpus{instance="s1"}', values: 8+0x20}
      - {series: 'telewarp_pool_node_state{node="n1", state="down"}', values: 1+0x20}
      - {series: 'telewarp_pool_node_drained{node="n1"}', values: 1+0x20}
      - {series: 'telewarp_gpu_cordoned{node="n1", gpu="0"}', values: 0+0x20}
      - {series: 'telewarp_tenant_longest_wait_seconds{tenant="red"}', values: 0+60x20}
      - {series: 'telewarp_tenant_token_expiry_timestamp_seconds{tenant="red"}', values: 999999+0x20}
      - {series: 'telewarp_tenant_token_expiry_timestamp_seconds{tenant="gone"}', values: 60+0x20}
      - {series: 'telewarp_node_failures_total{instance="n2", cause="kernel"}', values: 0+9x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: everything is wrong, and two schedulers say so
    interval: 1m
    input_series:
      - {series: 'up{job="telewarp-node", instance="n1"}', values: 0+0x20}
      - {series: 'telewarp_scheduler_store_up{instance="s1"}', values: 0+0x20}
      - {series: 'telewarp_scheduler_store_time_seconds_bucket{instance="s1", le="0.5"}', values: 0+0x20}
      - {series: 'telewarp_scheduler_store_time_seconds_bucket{instance="s1", le="1"}', values: 0+60x20}
      - {series: 'telewarp_scheduler_store_time_seconds_bucket{instance="s1", le="+Inf"}', values: 0+60x20}
      - {series: 'telewarp_scheduler_calls_total{outcome="denied"}', values: 0+600x20}
      - {series: 'telewarp_pool_available_gpus{instance="s1"}', values: 0+0x20}
      - {series: 'telewarp_pool_node_state{instance="s1", node="n1", state="down"}', values: 1+0x20}
      - {series: 'telewarp_pool_node_state{instance="s2", node="n1", state="down"}', values: 1+0x20}
      - {series: 'telewarp_pool_node_drained{instance="s1", node="n1"}', values: 0+0x20}
      - {series: 'telewarp_gpu_cordoned{instance="s1", node="n2", gpu="3"}', values: 1+0x20}
      - {series: 'telewarp_gpu_cordoned{instance="s2", node="n2", gpu="3"}', values: 1+0x20}
      - {series: 'telewarp_tenant_longest_wait_seconds{tenant="red"}', values: 3000+60x20}
      - {series: 'telewarp_tenant_token_expiry_timestamp_seconds{tenant="red"}', values: 86400+0x20}
      - {series: 'telewarp_node_failures_total{instance="n2", cause="crash"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TelewarpNoScheduler"}', value: 1}
          - {labels: '{alertname="TelewarpTargetDown"}', value: 1}
          - {labels: '{alertname="TelewarpStoreDown"}', value: 1}
          - {labels: '{alertname="TelewarpStoreSlow"}', value: 1}
          - {labels: '{alertname="TelewarpTokensRefused"}', value: 1}
          - {labels: '{alertname="TelewarpNoGpus"}', value: 1}
          - {labels: '{alertname="TelewarpNodeDown"}', value: 1}
          - {labels: '{alertname="TelewarpGpuCordoned"}', value: 1}
          - {labels: '{alertname="TelewarpLongWait"}', value: 1}
          - {labels: '{alertname="TelewarpTokenExpiresSoon"}', value: 1}
          - {labels: '{alertname="TelewarpWorkersFail"}', value: 1}
    alert_rule_test:
      - alertname: TelewarpGpuCordoned
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, node: n2, gpu: "3"}
            exp_annotations:
              summary: GPU 3 of n2 is cordoned.
              description: See the reason in `telewarp status`, and lift it with `telewarp uncordon`.
