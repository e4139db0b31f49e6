# Penstock on Redis, reachable from this machine only. From this folder:
#   export PENSTOCK_API_TOKEN=$(openssl rand -hex 16) PENSTOCK_ADMIN_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
name: penstock

services:
  penstock:
    image: penstock:0.2.0
    build: {context: ../.., dockerfile: Containerfile}
    command: [serve, --config, /etc/penstock/policy.yaml, --api, "0.0.0.0:8080", --admin, "0.0.0.0:9080"]
    environment:
      PENSTOCK_STORE: redis://redis:6379
      PENSTOCK_API_TOKEN: ${PENSTOCK_API_TOKEN:?set it to a long random text}
      PENSTOCK_ADMIN_TOKEN: ${PENSTOCK_ADMIN_TOKEN:?set it to another long random text}
    # The folder is mounted, and not the file, so that a reload sees the file after an editor has replaced it.
    volumes: ["./config:/etc/penstock:ro"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9080:9080"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 15s  # This is longer than server.drain_timeout and 3 s for the last settles.
    depends_on:
      redis: {condition: service_healthy}

  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s, retries: 15}

volumes:
  redis:
