# The limits behind nginx.conf, small enough to reach with curl.

headers: [x-ratelimit, ietf-12]

attributes:
  tenant: {header: X-Tenant-Id, trusted: true}   # Set in snippets/penstock-attributes.conf.

policies:
  api:
    per: tenant
    fallback: ip
    on_store_error: local
    limits:
      hour: {rate: 20/hour, algorithm: sliding_log}
    overrides:
      - when: {tenant: null}
        limits: {hour: 5/hour}

routes:
  - {match: /health, policies: []}
  - {match: POST /exports, policies: [api], cost: 10}
  - {match: /**, policies: [api]}
