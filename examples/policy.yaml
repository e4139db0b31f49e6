# `penstock check -c examples/policy.yaml` shows what each limit admits.

# store:
#   url: redis://127.0.0.1:6379/0   # Shares the limits between processes. The default is memory.

# refusal: {format: problem}        # Or openai, or a body of your own; see docs/reference/refusals.md.
# cors: {origins: ["https://app.example.org"]}   # Lets that origin's pages read refusals and the rate headers.

attributes:
  tenant: {header: X-Tenant-Id, trusted: true}   # The gateway sets these; a client cannot.
  plan: {header: X-Plan, trusted: true}          # docs/reference/identity.md shows other sources.
  email: {fold_case: true}

policies:
  demo:
    per: tenant
    on_store_error: local                        # While Redis is down, each instance counts by itself.
    limits:
      minute: {rate: 5/min, algorithm: sliding_log}

  perimeter:
    on_store_error: local
    limits:
      minute: 1000/min                           # A token bucket for each address.

  api:
    per: tenant
    fallback: ip                                 # Who is counted when there is no tenant.
    on_store_error: local
    limits:
      minute: 100/min
      day: {rate: 5000/day, algorithm: fixed_window, timezone: Europe/Berlin}
    overrides:
      - when: {plan: pro}
        limits: {minute: {rate: 1000/min, burst: 200}, day: 100000/day}
      - when: {tenant: null}
        limits: {minute: 30/min}

  export:
    per: tenant
    fallback: ip
    on_store_error: local
    limits:
      hour: {rate: 10/hour, algorithm: sliding_log}

  login:                                         # For the app to call, since it knows the email.
    on_store_error: deny
    limits:
      pair: {rate: 5/15min, algorithm: sliding_log, per: [email, ip]}
      address: {rate: 20/15min, algorithm: sliding_counter}

always: [perimeter]
routes:
  - {match: /health, policies: []}
  - {match: POST /v1/exports, policies: [api, export]}
  - {match: "GET /v1/search/{index}", policies: [api], cost: 5}
  - {match: /**, policies: [api]}
