# The `penstock` middleware. forwardAuth has no setting for a timeout or for failing open, so it asks through
# a second entry point, whose service has both. Three things remain that Traefik cannot do:
#
# - An allowed request's rate headers, Access-Control-Expose-Headers and Vary go to the app, which must copy them
#   to its response for the client to see.
# - A `refusal` with the status 502 or 504 looks like Penstock being down. Choose another.
# - The 503 of `penstock-fail-closed` has a plain text body, not JSON.

http:
  middlewares:
    penstock:
      forwardAuth:
        address: http://127.0.0.1:8002/v1/auth
        trustForwardHeader: false
        maxResponseBodySize: 65536
        # No other header of the client's reaches Penstock.
        authRequestHeaders:
          - X-HTTP-Method-Override
          - X-HTTP-Method
          - X-Method-Override
          # These tell a browser's preflight from a call, and say which page may read a refusal.
          - Origin
          - Access-Control-Request-Method
          # Edit this: one line for each header that the policy file reads.
          - X-Tenant-Id
          - X-Api-Key
          - Authorization
        authResponseHeaders:
          - X-RateLimit-Limit
          - X-RateLimit-Remaining
          - X-RateLimit-Reset
          - RateLimit
          - RateLimit-Policy
          - Access-Control-Expose-Headers
          - Vary

    penstock-token:
      headers:
        customRequestHeaders:
          X-Penstock-Token: ""   # If the api listener has a token.

    penstock-retry-soon:
      headers:
        customResponseHeaders: {Retry-After: "1", Cache-Control: no-store}

  routers:
    penstock:
      entryPoints: [penstock]
      rule: Path(`/v1/auth`)
      middlewares: [penstock-token]
      # While Penstock is down or hung, `penstock-fail-open` lets requests through, and `penstock-fail-closed`
      # answers 503.
      service: penstock-fail-open

  services:
    penstock:
      loadBalancer:
        serversTransport: penstock
        servers:
          - url: http://127.0.0.1:8080

    # 502 and 504 are Traefik's own. Penstock's 503 is a refusal, and reaches the client.
    penstock-fail-open:
      failover:
        service: penstock
        fallback: ping@internal
        errors: {status: ["502", "504"]}
    penstock-fail-closed:
      failover:
        service: penstock
        fallback: penstock-unavailable
        errors: {status: ["502", "504"]}

    # A service without servers answers 503.
    penstock-unavailable:
      middlewares: [penstock-retry-soon]
      loadBalancer:
        servers: []

  serversTransports:
    penstock:
      # Keep the second timeout above Penstock's own waits: see "Timeouts" in docs/reference/gateways.md.
      forwardingTimeouts:
        dialTimeout: 250ms
        responseHeaderTimeout: 250ms
