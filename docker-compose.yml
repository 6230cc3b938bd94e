# RUNLANE_MODEL=... OPENAI_API_KEY=... docker compose up --scale worker=3
# Add the HTTP gateway and console with: RUNLANE_TOKEN=... docker compose --profile gateway up

x-runlane: &runlane
  build: .
  init: true
  restart: unless-stopped
  # Above the 25 s for which a worker lets runs finish, plus the time to hand back the rest.
  stop_grace_period: 35s
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379 # loopback only: it has no password
    volumes:
      - redis-data:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG] # it answers LOADING while it reads its AOF
      interval: 2s
      retries: 30

  # It publishes no port and has no fixed name, so that it scales.
  worker:
    <<: *runlane
    command: [worker, "${RUNLANE_MODULE:-examples.shop}", --health-port, "9100"]
    environment:
      RUNLANE_REDIS_URL: redis://redis:6379/0
      RUNLANE_MODEL: ${RUNLANE_MODEL:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  # It listens beyond the container's loopback, so it refuses to start without a token.
  gateway:
    <<: *runlane
    profiles: [gateway]
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      RUNLANE_REDIS_URL: redis://redis:6379/0
      RUNLANE_TOKEN: ${RUNLANE_TOKEN:-}
    ports:
      - 127.0.0.1:${GATEWAY_PORT:-8000}:8000

volumes:
  redis-data:
