openapi: 3.1.0
info:
  title: Penstock
  version: "1"
  description: >-
    The `api` port decides, and the `admin` port explains and changes. Each has its own optional token. Without one,
    `admin` refuses a foreign Host or Origin. In a request, a null field is an absent one.
tags:
  - {name: api, description: Served on the api port.}
  - {name: admin, description: Served on the admin port.}
servers:
  - &api {url: "http://127.0.0.1:8080", description: api}

paths:
  /v1/check:
    post:
      operationId: check
      tags: [api]
      summary: Decide, and charge every limit or none
      security: &api-access [{apiToken: []}, {}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}}
      responses:
        "200":
          description: Every decision, a refusal too. The caller relays `status`, `headers` and any `body`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
        "400": &bad {$ref: "#/components/responses/BadRequest"}
        "401": &unauthorized {$ref: "#/components/responses/Unauthorized"}
        default: &other {$ref: "#/components/responses/Error"}
  /v1/settle:
    post:
      operationId: settle
      tags: [api]
      summary: Replace a hold's cost with the true one and free its slots, once
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Settle"}}}}
      responses:
        "200":
          description: "`settled` is false, and nothing changes, if the hold was settled before or has run out."
          content: {application/json: {schema: {$ref: "#/components/schemas/Settled"}}}
        "400": *bad
        "401": *unauthorized
        "503": &unavailable {$ref: "#/components/responses/StoreUnavailable"}
        default: *other
  /v1/renew:
    post:
      operationId: renew
      tags: [api]
      summary: Make an open hold last a given time from now; its ticket stays the same
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Renew"}}}}
      responses:
        "200":
          description: "`renewed` is false if the hold was settled or has run out."
          content: {application/json: {schema: {$ref: "#/components/schemas/Renewed"}}}
        "400": *bad
        "401": *unauthorized
        "503": *unavailable
        default: *other
  /v1/usage:
    post:
      operationId: usage
      tags: [api]
      summary: Read where a check's limits stand, and charge nothing
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}}
      responses:
        "200":
          description: It was done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}
        "400": *bad
        "401": *unauthorized
        "503": *unavailable
        default: *other
  # This is /v1/reset on the api port. The admin port has that path too, and a file may name a path only once.
  /reset:
    servers: [{url: "http://127.0.0.1:8080/v1", description: api}]
    post:
      operationId: resetUse
      tags: [api]
      summary: Forget a check's use; a policy that is not `resettable` gives a 403
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}}
      responses:
        "200":
          description: It was done.
          content: {application/json: {schema: {$ref: "#/components/schemas/UseWasReset"}}}
        "400": *bad
        "401": *unauthorized
        "503": *unavailable
        default: *other
  /v1/refund:
    post:
      operationId: refund
      tags: [api]
      summary: Take a check's cost off its use; a policy that is not `resettable` gives a 403
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Check"}}}}
      responses:
        "200":
          description: It was done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Refunded"}}}
        "400": *bad
        "401": *unauthorized
        "503": *unavailable
        default: *other
  /v1/policies:
    get:
      operationId: policies
      tags: [api]
      summary: The policies' names and terms
      security: *api-access
      responses:
        "200":
          description: In the file's order.
          content: {application/json: {schema: {$ref: "#/components/schemas/Policies"}}}
        "401": *unauthorized
        default: *other
  /v1/auth:
    parameters: &forwarded
      - {name: X-Forwarded-Method, in: header, required: true, schema: {type: string}}
      - {name: X-Forwarded-Uri, in: header, required: true, schema: {type: string}}
      - &forwarded-for
        name: X-Forwarded-For
        in: header
        required: true
        description: The last entry stands as the peer.
        schema: {type: string}
      - {name: X-Forwarded-Host, in: header, schema: {type: string}}
    get:
      operationId: auth
      tags: [api]
      summary: Forward auth; any other method does the same
      description: &default-format >-
        These are the default answers. The policy file's `refusal` can give refusals any status from 400 to 599 and any
        body, and errors another format.
      security: *api-access
      responses:
        "200": &allowed {description: "Allowed, with the rate limit headers and no body."}
        "400": *bad
        "401": *unauthorized
        "429": &refused
          description: Refused.
          headers:
            Retry-After: {description: Seconds. Absent if no wait helps., schema: {type: string, pattern: "^[0-9]+$"}}
          content: &refusal {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
        "503": {description: "The store is unavailable, and a policy then denies.", content: *refusal}
        default: *other
  /v1/auth/nginx:
    parameters: *forwarded
    get:
      operationId: authNginx
      tags: [api]
      summary: Forward auth for nginx's auth_request; any other method does the same
      security: *api-access
      parameters:
        - {name: body, in: query, description: Asks for the chosen status and the body., schema: {const: "1"}}
      responses:
        "200": *allowed
        "403":
          description: Every refusal and error, with no body.
          headers:
            X-Penstock-Status: {description: The real status., required: true, schema: {type: string}}
            X-Penstock-Error: {description: The error's code., required: true, schema: {type: string}}
            X-Penstock-Body: {description: "With `body=1`: the body, on one line.", schema: {type: string}}
            X-Penstock-Content-Type: {description: "With `body=1`: the body's type.", schema: {type: string}}
        default: *other
  /v1/auth/envoy/{target}:
    parameters:
      - name: target
        in: path
        required: true
        description: The original target after its first slash, as sent. It may have more slashes, and a query.
        schema: {type: string}
      - *forwarded-for
    get:
      operationId: authEnvoy
      tags: [api]
      summary: Forward auth for Envoy's HTTP ext_authz; the method and Host are the original request's
      description: *default-format
      security: *api-access
      responses:
        "200": *allowed
        "400": *bad
        "401": *unauthorized
        "429": *refused
        default: *other
  /json:
    post:
      operationId: shouldRateLimit
      tags: [api]
      summary: Envoy's ShouldRateLimit, in proto3 JSON
      security: *api-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EnvoyRequest"}}}}
      responses:
        "200":
          description: OK.
          content: &envoy {application/json: {schema: {$ref: "#/components/schemas/EnvoyResponse"}}}
        "400": *bad
        "401": *unauthorized
        "429": {description: OVER_LIMIT., content: *envoy}
        default: *other
  /healthcheck:
    get:
      operationId: envoyHealth
      tags: [api]
      summary: Health, as Envoy's rate limit service reports it
      security: []
      responses:
        "200": {description: Serving., content: {text/plain: {schema: {const: OK}}}}
        "500": {description: Draining., content: {text/plain: {schema: {const: draining}}}}
        default: *other
  /healthz:
    servers: [*api, &admin {url: "http://127.0.0.1:9080", description: admin}]
    get:
      operationId: health
      tags: [api, admin]
      summary: Liveness
      security: []
      responses:
        "200": {description: Alive., content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}}
        default: *other
  /readyz:
    servers: [*admin]
    get:
      operationId: readiness
      tags: [admin]
      summary: The store's state
      security: &admin-access [{adminToken: []}, {adminBearer: []}, {}]
      responses:
        "200":
          description: Also while degraded. Only a caller with access gets `detail`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        "503":
          description: Until every listener serves, as `starting`; from SIGTERM or SIGINT until the exit, as `draining`.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: *other
  /metrics:
    servers: [*admin]
    get:
      operationId: metrics
      tags: [admin]
      summary: This instance's metrics; any Host and Origin may ask
      security: *admin-access
      responses:
        "200": {description: Prometheus's text format 0.0.4., content: {text/plain: {schema: {type: string}}}}
        "401": *unauthorized
        default: *other
  /v1/status:
    servers: [*admin]
    get:
      operationId: status
      tags: [admin]
      summary: This instance's counts, store, limits and most refused subjects
      security: *admin-access
      responses:
        "200":
          description: Counts run from the start of the process. Times are Unix milliseconds.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "401": *unauthorized
        "403": &foreign {$ref: "#/components/responses/ForeignOrigin"}
        default: *other
  /v1/refusals:
    servers: [*admin]
    get:
      operationId: refusals
      tags: [admin]
      summary: The most refused subjects of the last 5 to 10 minutes, and why each was last refused
      security: *admin-access
      responses:
        "200":
          description: On Redis, the lists cover all instances.
          content: {application/json: {schema: {$ref: "#/components/schemas/RecentRefusals"}}}
        "401": *unauthorized
        "403": *foreign
        default: *other
  /v1/explain:
    servers: [*admin]
    post:
      operationId: explain
      tags: [admin]
      summary: Show how a subject's limits stand, and why; changes nothing
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/LookUp"}}}}
      responses:
        "200":
          description: Each limit that counts by these attributes, and the global ones.
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        "400": *bad
        "401": *unauthorized
        "403": *foreign
        "503": *unavailable
        default: *other
  /v1/reset:
    servers: [*admin]
    post:
      operationId: reset
      tags: [admin]
      summary: Forget what a subject has used
      description: A global limit is reset only with empty `attributes` and a `policy`.
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}}
      responses:
        "200":
          description: The limits that were reset.
          content: {application/json: {schema: {$ref: "#/components/schemas/WasReset"}}}
        "400": *bad
        "401": *unauthorized
        "403": *foreign
        "503": *unavailable
        default: *other
  /v1/block:
    servers: [*admin]
    post:
      operationId: block
      tags: [admin]
      summary: Refuse a subject for a while
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Block"}}}}
      responses: &changed
        "200":
          description: The entries that were set or removed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Changed"}}}
        "400": *bad
        "401": *unauthorized
        "403": *foreign
        "503": *unavailable
        default: *other
  /v1/unblock:
    servers: [*admin]
    post:
      operationId: unblock
      tags: [admin]
      summary: Lift a subject's blocks, the operator's and the limits' own
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Unblock"}}}}
      responses:
        "200":
          description: The limits' blocks that were lifted, and the operator's.
          content: {application/json: {schema: {$ref: "#/components/schemas/Unblocked"}}}
        "400": *bad
        "401": *unauthorized
        "403": *foreign
        "503": *unavailable
        default: *other
  /v1/overrides:
    servers: [*admin]
    get:
      operationId: listOverrides
      tags: [admin]
      summary: List the live overrides and the operator's blocks, by id
      security: *admin-access
      parameters:
        - {name: policy, in: query, description: Only this policy's., schema: {type: string}}
        - {name: after, in: query, description: The previous page's `next`., schema: {type: string}}
      responses:
        "200": {description: A page., content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}}
        "401": *unauthorized
        "403": *foreign
        default: *other
    post:
      operationId: setOverrides
      tags: [admin]
      summary: Give a subject other numbers, which beat the file's
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Override"}}}}
      responses: *changed
  /v1/overrides/remove:
    servers: [*admin]
    post:
      operationId: removeOverrides
      tags: [admin]
      summary: Go back to the file's numbers
      security: *admin-access
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Removal"}}}}
      responses: *changed

webhooks:
  threshold:
    post:
      operationId: thresholdEvent
      summary: A subject's use has crossed a percentage of a limit's `notify`
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ThresholdEvent"}}}
      responses:
        2XX: {description: Delivered. Any other answer is retried for up to an hour.}

components:
  securitySchemes:
    apiToken: {type: apiKey, in: header, name: X-Penstock-Token, description: The api listener's token.}
    adminToken: {type: apiKey, in: header, name: X-Penstock-Token, description: One of the admin listener's tokens.}
    adminBearer: {type: http, scheme: bearer, description: The same token.}
  responses:
    BadRequest:
      description: A bad request, which changes nothing.
      content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Unauthorized: {description: A missing or wrong token., content: *error}
    ForeignOrigin:
      description: The port has no token, and Host or Origin is foreign; or a token that may only read asks for a change.
      content: *error
    StoreUnavailable: {description: The store did not answer. Try again., content: *error}
    Error: {description: "Another fault, such as a wrong method or a request that is too large.", content: *error}
  schemas:
    Error:
      type: object
      additionalProperties: false
      required: [error, message]
      properties:
        error: {type: string, description: A stable code.}
        message: {type: string, description: For people.}
    Attributes:
      type: object
      additionalProperties: {type: [string, integer]}
      examples: [{tenant: acme}]
    Units:
      description: Amounts by unit. A check's `requests` is 1 unless given. An empty list stands for an empty map.
      oneOf:
        - {type: object, additionalProperties: {type: integer, minimum: 0, maximum: 1000000000000}}
        - {type: array, maxItems: 0}
      examples: [{tokens: 4000}]
    Duration: {type: [string, "null"], examples: [10min]}
    Time: {type: [string, "null"], format: date-time, pattern: "^[0-9-]{10}T[0-9:]{8}Z$"}

    EnvoyPair:
      type: object
      additionalProperties: false
      required: [key]
      properties: {key: {type: string, minLength: 1}, value: {type: string}}
    EnvoyCount: {type: [integer, string], minimum: 0, pattern: "^[0-9]+$"}
    EnvoyRequest:
      type: object
      additionalProperties: false
      required: [domain, descriptors]
      properties:
        domain: {type: string, minLength: 1}
        hitsAddend: &envoy-count {$ref: "#/components/schemas/EnvoyCount"}
        hits_addend: *envoy-count
        descriptors:
          type: array
          minItems: 1
          maxItems: 256
          items:
            type: object
            additionalProperties: false
            required: [entries]
            properties:
              entries:
                {type: array, minItems: 1, maxItems: 64, items: &envoy-pair {$ref: "#/components/schemas/EnvoyPair"}}
              limit:
                type: object
                additionalProperties: false
                required: [unit]
                properties:
                  requestsPerUnit: *envoy-count
                  requests_per_unit: *envoy-count
                  unit: &envoy-unit {enum: [SECOND, MINUTE, HOUR, DAY, WEEK, MONTH, YEAR]}
              hitsAddend: *envoy-count
              hits_addend: *envoy-count
              isNegativeHits: {type: boolean}
              is_negative_hits: {type: boolean}
    EnvoyResponse:
      type: object
      description: Fields that are zero are left out.
      additionalProperties: false
      required: [overallCode, statuses]
      properties:
        overallCode: &envoy-code {enum: [OK, OVER_LIMIT]}
        statuses:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [code]
            properties:
              code: *envoy-code
              currentLimit:
                type: object
                additionalProperties: false
                properties: {requestsPerUnit: {type: integer}, unit: *envoy-unit, name: {type: string}}
              limitRemaining: {type: integer}
              durationUntilReset: {type: string, pattern: "^[0-9]+s$"}
        responseHeadersToAdd: {type: array, items: *envoy-pair}
        rawBody: {type: string, contentEncoding: base64}

    Check:
      type: object
      additionalProperties: false
      anyOf:
        - &by-names {required: [policies], properties: {policies: {type: array}}}
        - &by-request {required: [request], properties: {request: {not: {type: "null"}}}}
        - {required: [limits], properties: {limits: {type: array, minItems: 1}}}
      not: {allOf: [*by-names, *by-request]}
      properties:
        policies: {type: [array, "null"], items: &text {type: string}}
        request:
          type: [object, "null"]
          description: Lets the routes choose the policies and the cost.
          additionalProperties: false
          required: [method, path]
          properties: {method: *text, path: *text, host: &optional {type: [string, "null"]}}
        attributes: {type: [object, "null"], additionalProperties: {type: [string, integer, "null"]}}
        cost:
          oneOf:
            - {type: [integer, "null"], minimum: 1, maximum: 1000000000000, description: In requests.}
            - &units {$ref: "#/components/schemas/Units"}
        dry_run: {type: [boolean, "null"]}
        max_delay_ms: {type: [integer, "null"], minimum: 0}
        hold: {$ref: "#/components/schemas/Duration", description: Asks for a ticket that lasts this long.}
        force: {type: [boolean, "null"], description: Charges every rate limit even if the cost does not fit.}
        limits: {type: [array, "null"], maxItems: 64, items: {$ref: "#/components/schemas/InlineLimit"}}
    InlineLimit:
      type: object
      additionalProperties: false
      required: [key]
      properties:
        key: {type: [string, integer], minLength: 1}
        name: *optional
        rate: *optional
        algorithm: {enum: [token_bucket, fixed_window, sliding_log, sliding_counter, leaky_bucket, concurrency, null]}
        anchor: {enum: [first_check, null]}
        timezone: *optional
        on_store_error: {enum: [allow, deny, local, null]}
        burst: &amount {type: [integer, "null"], minimum: 0, maximum: 1000000000000}
        queue: *amount
        max: *amount
        cost: *amount
        unit: *optional
        overage: {oneOf: [*amount, {const: unlimited}]}
        notify:
          type: [array, "null"]
          description: Percentages of the count, such as 80 or "80%".
          maxItems: 8
          items: {type: [integer, string], minimum: 1, maximum: 10000, pattern: "^[0-9]+%?$"}
        block: {type: [string, array, "null"], items: *text}
        forget: *optional
    Decision:
      type: object
      additionalProperties: false
      required: [allowed, reason, status, retry_after_ms, delay_ms, degraded, limits, headers]
      properties:
        allowed: &flag {type: boolean}
        reason: {enum: [ok, limited, cost_too_high, blocked, store_unavailable]}
        status:
          description: 429 for a refusal, unless the policy file chooses another; 503 for `store_unavailable`.
          oneOf: [{const: 200}, {type: integer, minimum: 400, maximum: 599}]
        retry_after_ms: &wait {type: [integer, "null"], minimum: 0, description: Null if no wait helps.}
        delay_ms: &count {type: integer, minimum: 0}
        degraded: *flag
        ticket: {type: string, description: For a hold that was allowed.}
        body: {type: string, description: A refusal's body.}
        content_type: {type: string, description: The type of `body`.}
        custom_body: {const: true, description: "The policy file chose a body, or a format other than `json`."}
        limits: &standings
          type: array
          items:
            type: object
            additionalProperties: false
            required: [policy, name, subject, allowed, limit, remaining, reset_after_ms]
            properties: {policy: *text, name: *text, subject: *text, allowed: *flag, limit: *count,
                         remaining: *count, reset_after_ms: *count, shadow: {const: true},
                         unit: {type: string, description: Absent for `requests`.},
                         overage_used: &overage-used {type: integer, minimum: 0, description: Only with `overage`.},
                         used: {type: integer, minimum: 0, description: In a usage and in a forced check.}}
        headers: {type: object, additionalProperties: *text}
    Usage:
      type: object
      additionalProperties: false
      required: [limits]
      properties: {limits: *standings, degraded: {const: true}}
    UseWasReset: {type: object, additionalProperties: false, required: [reset], properties: {reset: {const: true}}}
    Refunded: {type: object, additionalProperties: false, required: [refunded], properties: {refunded: {const: true}}}
    Policies:
      type: object
      additionalProperties: false
      required: [policies, inline_limits]
      properties:
        inline_limits: *flag
        policies:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, on_store_error, shadow, resettable]
            properties: {name: *text, on_store_error: {enum: [allow, deny, local]}, shadow: *flag, resettable: *flag}
    Settle:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: *text
        cost:
          description: The true cost. A number changes only requests, but 0 cancels all. A map changes the units that it names.
          oneOf: [*amount, *units]
    Settled: {type: object, additionalProperties: false, required: [settled], properties: {settled: *flag}}
    Renew:
      type: object
      additionalProperties: false
      required: [ticket, hold]
      properties:
        ticket: *text
        hold: {$ref: "#/components/schemas/Duration", type: string}
    Renewed: {type: object, additionalProperties: false, required: [renewed], properties: {renewed: *flag}}
    Refusal:
      type: object
      additionalProperties: false
      required: [error, message, retry_after_seconds]
      properties: {error: {enum: [rate_limited, store_unavailable]}, message: *text, retry_after_seconds: *wait}
    ThresholdEvent:
      type: object
      description: What Penstock posts to the policy file's `events.url`.
      additionalProperties: false
      required: [id, type, policy, limit, subject, percent, used, period_end]
      properties:
        id: {type: string, pattern: "^[0-9a-f]{32}$", description: "One for a subject, limit, period and threshold."}
        type: {const: threshold}
        policy: *text
        limit: *text
        subject: *text
        percent: {type: integer, minimum: 1, maximum: 10000}
        used: *count
        period_end: {type: string, format: date-time}
    Health: {type: object, additionalProperties: false, required: [status], properties: {status: {const: ok}}}
    Readiness:
      type: object
      additionalProperties: false
      required: [status, store]
      properties:
        status: {enum: [ok, degraded, starting, draining]}
        store: {enum: [available, unavailable, overloaded]}
        problems:
          type: array
          items:
            enum: [overrides_not_loaded, snapshot_failing, uncounted_admissions, refused_connections,
                   memory_skipped_blocks, memory_unrecorded_holds, redis_lost_override_tables, proxy_lapsed_holds,
                   failed_lookups, jwks_not_loaded]
        detail: *text
    Status:
      type: object
      additionalProperties: false
      required: [version, instance, time_ms, started_ms, store, checks, policies, limits, live_overrides,
                 most_refused, reloads, policy_hash, caller]
      properties:
        policy_hash: *text
        caller:
          type: object
          description: Whose token this request showed. The listener's own token has no name.
          additionalProperties: false
          required: [name, role]
          properties: {name: *optional, role: {enum: [read, write]}}
        version: *text
        instance: *text
        time_ms: *count
        started_ms: *count
        store:
          type: object
          additionalProperties: false
          required: [kind, state, location, detail, open_breakers, keys, max_keys, bytes, max_bytes, evictions]
          properties:
            kind: {enum: [memory, redis]}
            state: {enum: [available, unavailable, overloaded]}
            location: *text
            detail: *text
            open_breakers: *count
            keys: *count
            max_keys: *count
            bytes: *count
            max_bytes: *count
            evictions: *count
            others:
              type: array
              description: The named stores. `state` above covers them too.
              items:
                type: object
                additionalProperties: false
                required: [name, location, state]
                properties: {name: *text, location: *text, state: {enum: [available, unavailable, overloaded]}}
        checks:
          type: object
          additionalProperties: false
          required: [allowed, refused, degraded, bad]
          properties:
            allowed: *count
            refused: *count
            degraded: *count
            bad: *count
        policies:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, allowed, refused, shadow_refused]
            properties:
              name: *text
              allowed: *count
              refused: *count
              shadow_refused: *count
        limits:
          type: array
          maxItems: 1000
          items:
            type: object
            additionalProperties: false
            required: [policy, name, per, algorithm, rate, shadow, on_store_error, overrides]
            properties:
              policy: *text
              name: *text
              per: *text
              algorithm: *text
              rate: *text
              shadow: *flag
              on_store_error: {enum: [allow, deny, local]}
              overrides: *count
        live_overrides: *count
        most_refused:
          type: array
          maxItems: 20
          items:
            type: object
            additionalProperties: false
            required: [policy, limit, subject, refusals, last_ms]
            properties:
              policy: *text
              limit: *text
              subject: *text
              refusals: *count
              last_ms: *count
        reloads:
          type: object
          additionalProperties: false
          required: [ok, failed, last_error]
          properties:
            ok: *count
            failed: *count
            last_error: *text

    Selection:
      type: object
      additionalProperties: false
      oneOf: &names-whom [{required: [attributes]}, {required: [subject]}]
      properties:
        attributes: &whom {$ref: "#/components/schemas/Attributes", description: Literal values. Empty for everybody.}
        subject: &subject {type: string, description: "A subject or a `context`, exactly as Penstock wrote it."}
        policy: *optional
        limit: &of-policy {type: [string, "null"], description: Needs `policy`.}
    LookUp:
      type: object
      additionalProperties: false
      oneOf: [{required: [attributes]}, {required: [subject]}, {required: [query]}]
      properties:
        attributes: *whom
        subject: *subject
        query: {type: string, description: "What a person typed: a bare value, NAME=VALUE pairs, or `global`."}
        policy: *optional
        limit: *of-policy
    Block:
      type: object
      additionalProperties: false
      oneOf: *names-whom
      properties:
        attributes: *whom
        subject: *subject
        policy: {type: [string, "null"], description: "By default, every enforced policy that reads the attributes."}
        for: {$ref: "#/components/schemas/Duration", default: 24h}
        note: &note {type: [string, "null"], maxLength: 512, description: One line of at most 512 bytes.}
    Unblock:
      type: object
      additionalProperties: false
      oneOf: *names-whom
      properties:
        attributes: *whom
        subject: *subject
        policy: *optional
        limit: {type: [string, "null"], description: Needs `policy`. Only this limit's own block is then lifted.}
    Override:
      type: object
      additionalProperties: false
      required: [policy, limits]
      oneOf: *names-whom
      properties:
        attributes: *whom
        subject: *subject
        policy: *text
        limits:
          description: Numbers by limit, as in the policy file's overrides.
          oneOf:
            - {const: unlimited}
            - {type: object, minProperties: 1, additionalProperties: {type: [string, integer, object]}}
          examples: [{minute: 500/min}]
        for: {$ref: "#/components/schemas/Duration", description: "By default, for ever."}
        note: *note
    Removal:
      type: object
      additionalProperties: false
      oneOf:
        - {required: [id], properties: {id: *text}}
        - {required: [policy, attributes], properties: {policy: *text}}
        - {required: [policy, subject], properties: {policy: *text}}
      properties: {id: *optional, attributes: *whom, subject: *subject, policy: *optional, limit: *optional}

    Explanation:
      type: object
      additionalProperties: false
      required: [limits, context, notes, unreached, blocks, refusals]
      properties:
        limits: {type: array, items: {$ref: "#/components/schemas/Standing"}}
        context: {type: string, description: "What was looked up, as a subject. Secrets are hashes."}
        notes: {type: array, items: *text, description: What the answer could not test.}
        unreached: {type: array, items: *text, description: The notes on limits that need a further attribute.}
        blocks: {type: array, items: {$ref: "#/components/schemas/Entry"}, description: Operators' blocks that match.}
        refusals: &refusals {type: array, maxItems: 20, items: {$ref: "#/components/schemas/RecentRefusal"}}
    RecentRefusals:
      type: object
      additionalProperties: false
      required: [refusals, shadow, scope, instances, problem]
      properties:
        refusals: *refusals
        shadow: *refusals
        scope: {enum: [fleet, instance]}
        instances: {type: integer, minimum: 0, description: How many instances had refusals to report.}
        problem: {type: [string, "null"], description: Why some instances' refusals may be missing.}
    RecentRefusal:
      type: object
      description: How often a limit has refused a subject. From `context` on, the fields describe the last time.
      additionalProperties: false
      required: [policy, limit, subject, shadow, refusals, last_ms, context, reason, rate, capacity, used, cost, unit,
                 retry_after_ms, degraded, source, blocked_on]
      properties:
        policy: *text
        limit: *text
        subject: *text
        shadow: *flag
        refusals: *count
        last_ms: *count
        context:
          type: [string, "null"]
          description: The request's attributes, to send to explain as `subject`. Null outside the policy file's limits.
        reason: {enum: [limited, blocked, cost_too_high, store_unavailable]}
        rate: *text
        capacity: *count
        used: {type: [integer, "null"], description: Null if the store failed.}
        cost: *count
        unit: *text
        retry_after_ms: {type: [integer, "null"]}
        degraded: *flag
        source:
          type: object
          additionalProperties: false
          required: [kind]
          properties: {kind: {enum: [base, file, live, attribute]}, when: *text}
        blocked_on: {type: [string, "null"], description: The subject of the operator's block that refused it.}
    Standing:
      type: object
      description: An unlimited limit has no `limit`, `used`, `remaining` or `reset_after_ms`.
      additionalProperties: false
      required: [policy, name, subject, algorithm, shadow, rate, source, block, untested, untested_blocks]
      properties:
        untested: {type: array, items: *text, description: Attributes that were not given and could change its numbers.}
        untested_blocks: {type: array, items: *text, description: Those on which an operator has blocks.}
        policy: *text
        name: *text
        subject: *text
        algorithm: *text
        shadow: *flag
        rate: *text
        limit: *count
        used: *count
        unit: *text
        overage: {oneOf: [*count, {const: unlimited}]}
        overage_used: *overage-used
        remaining: *count
        reset_after_ms: *count
        source:
          type: object
          description: What chose the numbers.
          additionalProperties: false
          required: [kind]
          properties:
            kind: {enum: [base, file, live, attribute]}
            when: *text
            until: &time {$ref: "#/components/schemas/Time"}
            note: *text
        block:
          type: [object, "null"]
          description: The operator's block or the limit's own, whichever ends later.
          additionalProperties: false
          required: [by, until]
          properties: {by: {enum: [limit, operator]}, until: *time, offences: *count, when: *text, note: *text}
    WasReset:
      type: object
      additionalProperties: false
      required: [limits]
      properties:
        limits:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [policy, name, subject, had_state]
            properties: {policy: *text, name: *text, subject: *text, had_state: *flag}
    Entry:
      type: object
      description: A live override, or an operator's block, which has null for `limit` and `numbers`. A block
        whose `policy` is `*` covers the policies that are added later.
      additionalProperties: false
      required: [id, kind, policy, limit, subject, numbers, until, note, in_effect]
      properties:
        id: *text
        kind: {enum: [override, block]}
        policy: *text
        limit: *optional
        subject: *text
        numbers: *optional
        until: *time
        note: *text
        in_effect: {type: boolean, description: False if the policy file no longer fits it.}
        except: {type: array, items: *text, description: Only for the policy `*`. The policies that it leaves out.}
    Changed:
      type: object
      additionalProperties: false
      required: [overrides]
      properties:
        overrides: &entries {type: array, items: {$ref: "#/components/schemas/Entry"}}
    Unblocked:
      type: object
      additionalProperties: false
      required: [limits, overrides]
      properties:
        limits:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [policy, name, subject]
            properties: {policy: *text, name: *text, subject: *text}
        overrides: *entries
    Page:
      type: object
      additionalProperties: false
      required: [overrides, next]
      properties:
        overrides: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Entry"}}
        next: {type: [string, "null"], description: Null on the last page.}
