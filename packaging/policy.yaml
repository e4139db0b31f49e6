# The service reloads this file when it changes. Sections such as `listen`, `store` and `server` need a restart.
# `penstock check -c /etc/penstock/policy.yaml` shows what each limit admits.

listen:
  api: 127.0.0.1:8080            # Or unix:/run/penstock/api.sock
  admin: 127.0.0.1:9080

store:
  snapshot: /var/lib/penstock/snapshot
  # To share the limits between hosts, put this in place of the snapshot:
  # url: redis://127.0.0.1:6379/0

policies:
  default:
    per: ip
    on_store_error: local        # While Redis is down, each host counts by itself.
    limits:
      minute: 600/min

routes:
  - {match: /**, policies: [default]}
