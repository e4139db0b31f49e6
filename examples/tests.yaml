# `penstock test -c examples/policy.yaml examples/tests.yaml` runs these cases.
# docs/reference/policy-tests.md describes this file.

- name: a tenant gets 100 requests at once, and then one every 600 ms
  attributes: {ip: 192.0.2.1, tenant: acme}
  steps:
    - {request: GET /v1/orders, times: 100, expect: ok}
    - {request: GET /v1/orders, expect: {reason: limited, policy: api, limit: minute, retry_after: 600ms}}
    - {request: GET /v1/orders, attributes: {tenant: globex}, expect: ok}
    - {wait: 600ms}
    - {request: GET /v1/orders, times: 50, every: 600ms, expect: ok}

- name: the pro plan has a burst of 200
  attributes: {ip: 192.0.2.1, tenant: acme, plan: pro}
  steps:
    - {request: GET /v1/orders, times: 200, expect: ok}
    - {request: GET /v1/orders, expect: limited}

- name: a caller without a tenant gets 30 a minute for its address
  attributes: {ip: 192.0.2.1}
  steps:
    - {request: GET /v1/orders, times: 30, expect: ok}
    - {request: GET /v1/orders, expect: {reason: limited, subject: ip=192.0.2.1}}

- name: the day's quota comes back at midnight in Berlin
  start: 2026-07-01T20:00:00+02:00
  attributes: {ip: 192.0.2.1, tenant: acme}
  steps:
    - {request: GET /v1/orders, times: 5000, every: 1s, expect: ok}
    - {wait_until: 2026-07-01T23:59:00+02:00}
    - {request: GET /v1/orders, expect: {reason: limited, limit: day, retry_after: 1min}}
    - {wait: 1min}
    - {request: GET /v1/orders, expect: ok}

- name: a search costs 5, and a health check meets only the perimeter
  attributes: {ip: 192.0.2.1, tenant: acme}
  steps:
    - {request: GET /v1/search/books, expect: {limits: {api/minute: {remaining: 95}}}}
    - {request: GET /health, expect: {policies: [perimeter]}}

- name: a refused export is charged to no limit
  attributes: {ip: 192.0.2.1, tenant: acme}
  steps:
    - {request: POST /v1/exports, times: 10, expect: ok}
    - {request: POST /v1/exports, expect: {reason: limited, policy: export, limits: {day: {used: 10}}}}

- name: another spelling of an email gets no more logins
  attributes: {ip: 192.0.2.1}
  steps:
    - {policies: [login], attributes: {email: user@example.org}, times: 5, expect: ok}
    - {policies: [login], attributes: {email: USER@example.org}, expect: {reason: limited, limit: pair}}
    - {policies: [login], expect: missing_attribute}
