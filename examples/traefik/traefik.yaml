# Traefik 3.7 or later asks Penstock about each request. From the repository's root:
#
#   build/bin/penstock serve -c examples/nginx/policy.yaml &
#   python3 -m http.server -b 127.0.0.1 -d examples/nginx/html 8001 &    # Stands in for your app.
#   (cd examples/traefik && traefik --configFile traefik.yaml) &
#   curl -i http://127.0.0.1:8000/                                       # The sixth is a 429.
#   curl -i -H 'X-Api-Key: demo-key' http://127.0.0.1:8000/
#
# For your own site, copy dynamic/penstock.yaml, the parts marked 1 and 2, and the pattern of dynamic/site.yaml.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8000
    asDefault: true

  # 1. Checks pass through here, with the X-Forwarded-* that forwardAuth wrote. Keep it on loopback.
  penstock:
    address: 127.0.0.1:8002
    forwardedHeaders:
      trustedIPs: [127.0.0.1/32]
      notAppendXForwardedFor: true

# 2. Supplies the 200 that fails open. It has no route of its own.
ping:
  manualRouting: true
  terminatingStatusCode: 200

providers:
  file:
    directory: dynamic
    watch: false
