# The whole service on one machine, sending to Mailpit. See docs/operations.md.
#
#   docker compose up --detach --build --scale worker=3
name: outboxd

x-outboxd: &outboxd
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &settings
    OUTBOXD_DATABASE_URL: postgres://outboxd:${POSTGRES_PASSWORD:-outboxd}@postgres:5432/outboxd
    OUTBOXD_REDIS_URL: redis://redis:6379/0

x-service: &service
  <<: *outboxd
  restart: unless-stopped
  stop_grace_period: 45s # drain_seconds, and the last writes.
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 20s

services:
  api:
    <<: *service
    command: [api, --host, 0.0.0.0, --port, "8000", --metrics-port, "9000"]
    environment:
      <<: *settings
      OUTBOXD_SOURCES: ${OUTBOXD_SOURCES:-} # Applications' tables to poll, as JSON. See docs/sources.md.
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  smtp:
    <<: *service
    # It has no TLS, so its port is published on loopback only. Give it --tls-cert before you open it further.
    command: [smtp, --host, 0.0.0.0, --port, "2525", --metrics-port, "9000", --behind-tls-proxy]
    ports: ["127.0.0.1:2525:2525"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9000/readyz')"]

  admin:
    <<: *service
    command: [admin, --host, 0.0.0.0, --port, "8001", --metrics-port, "9000"]
    ports: ["127.0.0.1:8001:8001"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8001/readyz')"]

  worker:
    <<: *service
    command: [worker, --no-jobs, --host, 0.0.0.0, --metrics-port, "9000"]
    environment:
      <<: *settings
      OUTBOXD_PROVIDERS__MAIN__HOST: mailpit
      OUTBOXD_PROVIDERS__MAIN__PORT: "1025"
      OUTBOXD_PROVIDERS__MAIN__TLS: none
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9000/livez')"]

  jobs:
    <<: *service
    command: [jobs, --host, 0.0.0.0, --metrics-port, "9000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9000/livez')"]

  migrate:
    <<: *outboxd
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: outboxd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-outboxd}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    healthcheck:
      <<: *health
      # Over TCP: while the image sets itself up, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, outboxd]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  mailpit:
    image: axllent/mailpit:v1.30
    restart: unless-stopped
    ports: ["127.0.0.1:8025:8025"]
    healthcheck:
      <<: *health
      test: [CMD, /mailpit, readyz]

volumes:
  postgres:
