# Each series is healthy for 20 minutes, and then shows the fault.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="penstock", instance="a"}'
        values: 1x20 0x20
    alert_rule_test:
      - {alertname: PenstockDown, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer scrapes."}
  - interval: 1m
    input_series:
      - series: 'penstock_degraded_decisions_total{job="penstock", instance="a", policy="api", mode="allow"}'
        values: 0x20 60+60x20
    alert_rule_test:
      - {alertname: PenstockFailingOpen, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockFailingOpen
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: penstock, policy: api, severity: critical}
            exp_annotations: {summary: "Policy api admits checks uncounted."}
  - interval: 1m
    input_series:
      - series: 'penstock_degraded_decisions_total{job="penstock", instance="a", policy="api", mode="deny"}'
        values: 0x20 60+60x20
    alert_rule_test:
      - {alertname: PenstockFailingClosed, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockFailingClosed
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: penstock, policy: api, severity: critical}
            exp_annotations: {summary: "Policy api refuses checks for want of a store."}
  - interval: 1m
    input_series:
      - series: 'penstock_degraded_decisions_total{job="penstock", instance="a", policy="api", mode="local"}'
        values: 0x20 60+60x20
    alert_rule_test:
      - {alertname: PenstockCountingLocally, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockCountingLocally
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: penstock, policy: api, severity: warning}
            exp_annotations: {summary: "Policy api is counted by each instance alone."}
  - interval: 1m
    input_series:
      - series: 'penstock_store_up{job="penstock", instance="a"}'
        values: 1x20 0x20
    alert_rule_test:
      - {alertname: PenstockStoreDown, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockStoreDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "A store of a does not decide in time."}
  - interval: 1m
    input_series:
      - series: 'penstock_bad_requests_total{job="penstock", instance="a"}'
        values: 0+1x20 120+100x20
      - series: 'penstock_checks_total{job="penstock", instance="a", reason="ok"}'
        values: 0+1000x41
    alert_rule_test:
      - {alertname: PenstockBadRequests, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockBadRequests
        eval_time: 32m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Callers send checks that cannot be read, and may fail open."}
  - interval: 1m
    input_series:
      - series: 'penstock_decision_seconds_bucket{job="penstock", instance="a", le="0.001"}'
        values: 0+100x20 2000x20
      - series: 'penstock_decision_seconds_bucket{job="penstock", instance="a", le="0.025"}'
        values: 0+100x41
      - series: 'penstock_decision_seconds_bucket{job="penstock", instance="a", le="+Inf"}'
        values: 0+100x41
    alert_rule_test:
      - {alertname: PenstockSlowDecisions, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockSlowDecisions
        eval_time: 32m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "Over 1% of decisions on a take more than 10 ms."}
  - interval: 1m
    input_series:
      - series: 'penstock_memory_evictions_total{job="penstock", instance="a"}'
        values: 0x20 5+5x20
    alert_rule_test:
      - {alertname: PenstockEvictingKeys, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockEvictingKeys
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "a forgets live counts; raise store.max_keys."}
  - interval: 1m
    input_series:
      - series: 'penstock_last_reload_ok{job="penstock", instance="a"}'
        values: 1x20 0x20
    alert_rule_test:
      - {alertname: PenstockReloadFailed, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockReloadFailed
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "a still serves its old policies; see its log."}
  - interval: 1m
    input_series:
      - series: 'penstock_last_snapshot_ok{job="penstock", instance="a"}'
        values: 1x20 0x20
    alert_rule_test:
      - {alertname: PenstockSnapshotFailing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockSnapshotFailing
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "a cannot save its snapshot; see its log."}
  - interval: 1m
    input_series:
      - series: 'penstock_redis_lost_override_tables_total{job="penstock", instance="a"}'
        values: 0x20 1x20
    alert_rule_test:
      - {alertname: PenstockOverridesLost, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockOverridesLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: penstock, severity: critical}
            exp_annotations: {summary: "The live overrides and operators' blocks have vanished from Redis."}

  - interval: 1m
    input_series:
      - series: 'penstock_lost_settles_total{job="penstock", instance="a"}'
        values: 0x20 1x20
    alert_rule_test:
      - {alertname: PenstockSettlesLost, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockSettlesLost
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Settles were given up, so estimates stand in place of true costs."}
  - interval: 1m
    input_series:
      - series: 'penstock_lookup_calls_total{job="penstock", instance="a", result="failed"}'
        values: 0+1x20 120+100x20
      - series: 'penstock_lookup_calls_total{job="penstock", instance="a", result="found"}'
        values: 0+100x41
    alert_rule_test:
      - {alertname: PenstockLookupsFailing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockLookupsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Over 10% of lookups fail; cached keys last until they are stale."}
  - interval: 1m
    input_series:
      - series: 'penstock_failed_lookups_total{job="penstock", instance="a"}'
        values: 0x10 1x9 60+60x20
    alert_rule_test:
      - {alertname: PenstockLookupsMissing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockLookupsMissing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: penstock, severity: critical}
            exp_annotations: {summary: "Requests go without their looked-up attributes, as the app fails."}
  - interval: 1m
    input_series:
      - series: 'penstock_jwks_fetches_total{job="penstock", instance="a", result="failed"}'
        values: 0+1x20 32+12x20
      - series: 'penstock_jwks_fetches_total{job="penstock", instance="a", result="ok"}'
        values: 0+1x20 20x20
    alert_rule_test:
      - {alertname: PenstockJwksFailing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockJwksFailing
        eval_time: 33m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "a cannot fetch the issuer's keys; see its log."}
  - interval: 1m
    input_series:
      - series: 'penstock_jwt_failures_total{job="penstock", instance="a", cause="unknown_key"}'
        values: 0+1x20 120+100x20
      - series: 'penstock_jwt_failures_total{job="penstock", instance="a", cause="expired"}'
        values: 0+100x41
      - series: 'penstock_checks_total{job="penstock", instance="a", reason="ok"}'
        values: 0+1000x41
    alert_rule_test:
      - {alertname: PenstockUnknownJwtKeys, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockUnknownJwtKeys
        eval_time: 32m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Tokens are signed with unknown keys, so their users count as anonymous."}
  - interval: 1m
    input_series:
      - series: 'penstock_proxy_missing_costs_total{job="penstock", instance="a"}'
        values: 0x10 1x9 60+60x20
    alert_rule_test:
      - {alertname: PenstockCostsMissing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockCostsMissing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Responses lack their true cost, so estimates stand; see the log."}
  - interval: 1m
    input_series:
      - series: 'penstock_events_waiting{job="penstock", instance="a"}'
        values: 1x41
      - series: 'penstock_event_deliveries_total{job="penstock", instance="a", result="ok"}'
        values: 0+1x20 20x20
    alert_rule_test:
      - {alertname: PenstockEventsFailing, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockEventsFailing
        eval_time: 33m
        exp_alerts:
          - exp_labels: {job: penstock, instance: a, severity: warning}
            exp_annotations: {summary: "a cannot deliver its threshold events; see its log."}
  - interval: 1m
    input_series:
      - series: 'penstock_dropped_events_total{job="penstock", instance="a"}'
        values: 0x20 1x20
    alert_rule_test:
      - {alertname: PenstockEventsDropped, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockEventsDropped
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "Threshold events were given up; the log has them."}
  # A rollout reaches a at minute 5 and b at minute 10. The next, at minute 21, never reaches b. Another job differs freely.
  - interval: 1m
    input_series:
      - series: 'penstock_policy_info{job="penstock", instance="a", hash="1111111111111111"}'
        values: 1x4 stale
      - series: 'penstock_policy_info{job="penstock", instance="b", hash="1111111111111111"}'
        values: 1x9 stale
      - series: 'penstock_policy_info{job="penstock", instance="a", hash="2222222222222222"}'
        values: _x5 1x15 stale
      - series: 'penstock_policy_info{job="penstock", instance="b", hash="2222222222222222"}'
        values: _x10 1x31
      - series: 'penstock_policy_info{job="penstock", instance="a", hash="3333333333333333"}'
        values: _x21 1x20
      - series: 'penstock_policy_info{job="staging", instance="c", hash="4444444444444444"}'
        values: 1x41
    alert_rule_test:
      - {alertname: PenstockPoliciesDiffer, eval_time: 9m, exp_alerts: []}
      - {alertname: PenstockPoliciesDiffer, eval_time: 20m, exp_alerts: []}
      - alertname: PenstockPoliciesDiffer
        eval_time: 37m
        exp_alerts:
          - exp_labels: {job: penstock, severity: warning}
            exp_annotations: {summary: "The instances of penstock run 2 different policy files."}
