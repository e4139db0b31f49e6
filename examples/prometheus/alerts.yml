# docs/reference/monitoring.md explains each alert. Test changes with `promtool test rules alerts_test.yml`.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: up{job="penstock"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer scrapes."}
      - alert: PenstockFailingOpen
        expr: sum by (job, policy) (rate(penstock_degraded_decisions_total{mode="allow"}[2m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Policy {{ $labels.policy }} admits checks uncounted."}
      - alert: PenstockFailingClosed
        expr: sum by (job, policy) (rate(penstock_degraded_decisions_total{mode="deny"}[2m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Policy {{ $labels.policy }} refuses checks for want of a store."}
      - alert: PenstockCountingLocally
        expr: sum by (job, policy) (rate(penstock_degraded_decisions_total{mode="local"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Policy {{ $labels.policy }} is counted by each instance alone."}
      - alert: PenstockStoreDown
        expr: penstock_store_up == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A store of {{ $labels.instance }} does not decide in time."}
      - alert: PenstockBadRequests
        expr: >-
          sum by (job) (rate(penstock_bad_requests_total[5m]))
          > 0.01 * sum by (job) (rate(penstock_checks_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Callers send checks that cannot be read, and may fail open."}
      - alert: PenstockSlowDecisions
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le) (rate(penstock_decision_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of decisions on {{ $labels.instance }} take more than 10 ms."}
      - alert: PenstockEvictingKeys
        expr: rate(penstock_memory_evictions_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} forgets live counts; raise store.max_keys."}
      - alert: PenstockReloadFailed
        expr: penstock_last_reload_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} still serves its old policies; see its log."}
      - alert: PenstockPoliciesDiffer
        expr: count by (job) (count by (job, hash) (penstock_policy_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The instances of {{ $labels.job }} run {{ $value }} different policy files."}
      - alert: PenstockSnapshotFailing
        expr: penstock_last_snapshot_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot save its snapshot; see its log."}
      - alert: PenstockSettlesLost
        expr: sum by (job) (rate(penstock_lost_settles_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Settles were given up, so estimates stand in place of true costs."}
      - alert: PenstockCostsMissing
        expr: sum by (job) (rate(penstock_proxy_missing_costs_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Responses lack their true cost, so estimates stand; see the log."}
      - alert: PenstockEventsFailing
        expr: >-
          sum by (job, instance) (penstock_events_waiting) > 0
          unless sum by (job, instance) (rate(penstock_event_deliveries_total{result="ok"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot deliver its threshold events; see its log."}
      - alert: PenstockEventsDropped
        expr: sum by (job) (rate(penstock_dropped_events_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Threshold events were given up; the log has them."}
      - alert: PenstockOverridesLost
        expr: sum by (job) (rate(penstock_redis_lost_override_tables_total[10m])) > 0
        labels: {severity: critical}
        annotations: {summary: "The live overrides and operators' blocks have vanished from Redis."}
      - alert: PenstockLookupsFailing
        expr: >-
          sum by (job) (rate(penstock_lookup_calls_total{result="failed"}[2m]))
          > 0.1 * sum by (job) (rate(penstock_lookup_calls_total[2m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 10% of lookups fail; cached keys last until they are stale."}
      - alert: PenstockLookupsMissing
        expr: sum by (job) (rate(penstock_failed_lookups_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Requests go without their looked-up attributes, as the app fails."}
      - alert: PenstockJwksFailing
        expr: >-
          sum by (job, instance) (rate(penstock_jwks_fetches_total{result="failed"}[2m])) > 0
          unless sum by (job, instance) (rate(penstock_jwks_fetches_total{result="ok"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot fetch the issuer's keys; see its log."}
      - alert: PenstockUnknownJwtKeys
        expr: >-
          sum by (job) (rate(penstock_jwt_failures_total{cause="unknown_key"}[5m]))
          > 0.01 * sum by (job) (rate(penstock_checks_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Tokens are signed with unknown keys, so their users count as anonymous."}
