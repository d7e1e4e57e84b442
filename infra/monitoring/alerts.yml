# Every scheduler reports the whole pool, so `max by` makes one alert of what they all say.
groups:
  - name: telewarp-schedulers
    rules:
      - alert: TelewarpNoScheduler
        expr: absent(telewarp_scheduler_store_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler can place sessions.
          description: Running programs go on. Check the schedulers, etcd, and the scrape's token.

      - alert: TelewarpTargetDown
        expr: up{job=~"telewarp.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Check that it runs, its --http address, and the scrape's token.

      - alert: TelewarpStoreDown
        expr: telewarp_scheduler_store_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The scheduler {{ $labels.instance }} cannot use its store."
          description: Its log has the cause. Check etcd's members and their quorum.

      - alert: TelewarpStoreSlow
        expr: histogram_quantile(0.99, rate(telewarp_scheduler_store_time_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store answers {{ $labels.instance }} slowly."
          description: A node's lease lasts 5 s, so nodes may soon be taken for down. Check etcd's disks.

      - alert: TelewarpTokensRefused
        expr: sum(rate(telewarp_scheduler_calls_total{outcome="denied"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one call a second is denied.
          description: The schedulers' logs have the peers' addresses.

  - name: telewarp-pool
    rules:
      - alert: TelewarpNoGpus
        expr: max(telewarp_pool_available_gpus) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No GPU takes new sessions.
          description: All are down, draining or cordoned. See `telewarp status`.

      - alert: TelewarpNodeDown
        expr: >-
          max by (node) (telewarp_pool_node_state{state="down"}) == 1
          unless max by (node) (telewarp_pool_node_drained) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.node }} is down, and was not drained."
          description: Restart its agent, or remove it with `telewarp forget`.

      - alert: TelewarpGpuCordoned
        expr: max by (node, gpu) (telewarp_gpu_cordoned) == 1
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.node }} is cordoned."
          description: See the reason in `telewarp status`, and lift it with `telewarp uncordon`.

      - alert: TelewarpLongWait
        expr: max by (tenant) (telewarp_tenant_longest_wait_seconds) > 3600
        labels: {severity: info}
        annotations:
          summary: "A request of {{ $labels.tenant }} has waited for over an hour."
          description: See the queue in `telewarp status`, and the quota in `telewarp tenant list`.

      - alert: TelewarpTokenExpiresSoon
        expr: max by (tenant) (telewarp_tenant_token_expiry_timestamp_seconds) - time() > 0 < 3 * 86400
        labels: {severity: info}
        annotations:
          summary: "The token of {{ $labels.tenant }} expires within three days."
          description: Make another with `telewarp tenant rotate`.

  - name: telewarp-nodes
    rules:
      # A kernel's fault and a limit that is reached are the tenant's doing.
      - alert: TelewarpWorkersFail
        expr: sum by (instance) (increase(telewarp_node_failures_total{cause=~"crash|start"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Workers crash or cannot start on {{ $labels.instance }}."
          description: Read the node's log, and run `telewarp doctor` there.
