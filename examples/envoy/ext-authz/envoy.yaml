# Envoy asks Penstock about each request through HTTP ext_authz. From the repository's root:
#
#   build/bin/penstock serve -c examples/envoy/ext-authz/policy.yaml &
#   python3 -m http.server -b 127.0.0.1 -d examples/nginx/html 8001 &    # Stands in for your app.
#   envoy -c examples/envoy/ext-authz/envoy.yaml &
#   curl -i -H 'X-Api-Key: demo-key' http://127.0.0.1:8000/              # The sixth is a 429.
#
# For your own site, copy the parts marked 1 to 3.

static_resources:
  listeners:
    - name: site
      address:
        socket_address: {address: 127.0.0.1, port_value: 8000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site

                # 1. Envoy appends its peer to X-Forwarded-For. Without this, a client chooses its own address.
                use_remote_address: true

                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}

                http_filters:
                  # 2. The check. A refusal goes to the client with its status, headers and body.
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3

                      # While Penstock is down or hung, `true` lets requests through, and `false` answers 503.
                      failure_mode_allow: true
                      status_on_error: {code: ServiceUnavailable}

                      # Penstock gets the method, target, Host and Authorization, and of the other headers only these.
                      allowed_headers:
                        patterns:
                          - exact: x-forwarded-for
                          - exact: x-http-method-override
                          - exact: x-http-method
                          - exact: x-method-override
                          - exact: origin
                          - exact: access-control-request-method
                          # Edit this: one line for each header that the policy file reads. List a trusted
                          # attribute's header only if an earlier filter always overwrites or removes it.
                          - exact: x-api-key

                      http_service:
                        # Keep the timeout above Penstock's own waits: see "Timeouts" in docs/reference/gateways.md.
                        server_uri: {uri: "http://127.0.0.1:8080", cluster: penstock, timeout: 0.25s}
                        path_prefix: /v1/auth/envoy
                        # If the api listener has a token:
                        # authorization_request: {headers_to_add: [{key: x-penstock-token, value: "..."}]}
                        authorization_response:
                          # Envoy adds these to the app's answer, beside the app's own.
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                              - exact: access-control-expose-headers
                              - exact: vary

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    # 3. Where Penstock is.
    - name: penstock
      connect_timeout: 0.25s
      load_assignment:
        cluster_name: penstock
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}

    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8001}
