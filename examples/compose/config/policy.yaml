# Penstock reloads this file when it changes.
policies:
  demo:
    per: tenant
    on_store_error: local  # While Redis is down, the instance counts by itself.
    limits:
      minute: {rate: 5/min, algorithm: sliding_log}
