# The whole demo, polled by Celery: run `docker compose up`, then open http://127.0.0.1:8000/.
# Only the web port is published, and only on loopback.
name: queuedeck

x-queuedeck: &queuedeck
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    QUEUEDECK_DEMO: "true"
    QUEUEDECK_HOME: /data
    DATABASE_URL: postgres://queuedeck@postgres:5432/queuedeck
    REDIS_URL: redis://redis:6379/0
  volumes:
    - data:/data  # The secret key, and the simulated clusters' kubeconfig.
  depends_on:
    cluster: {condition: service_healthy}
    redis: {condition: service_healthy}

x-timing: &timing
  interval: 10s
  timeout: 15s
  retries: 5
  start_period: 90s

services:
  web:
    <<: *queuedeck
    command: [queuedeck, serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *queuedeck
    command: [celery, --app, dashboard, worker]
    healthcheck:
      <<: *timing
      interval: 30s
      test: [CMD, celery, --app, dashboard, inspect, ping]

  beat:
    <<: *queuedeck
    command: [celery, --app, dashboard, beat]
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, "find /data/demo/beat-alive -mmin -2 | grep -q ."]

  # Both simulated clusters: Kueue's on this port, and Volcano's on a free one.
  # It also creates the tables, and stores two weeks of history.
  cluster:
    <<: *queuedeck
    command: [queuedeck, simulate, --host, cluster, --port, "8001"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://cluster:8001/readyz')"]

  redis:
    image: redis:7-alpine
    user: redis
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      <<: *timing
      test: [CMD, redis-cli, -u, "redis://redis:6379", ping]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: queuedeck
      # It holds simulated data, and only these containers reach it. A real one needs a password.
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *timing
      test: [CMD, pg_isready, --dbname, "postgres://queuedeck@postgres:5432/queuedeck"]

volumes:
  data:
  postgres:
