# Production:  docker compose up -d
# And staging: docker compose --profile staging up -d
# Secrets come from .env; see config/env.example and docs/deployment.md.
name: shadowplan

x-redis: &redis
  image: redis:8-alpine
  entrypoint: [sh, /etc/shadowplan/start-redis.sh]
  user: redis
  restart: unless-stopped
  stop_grace_period: 1m
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [production, staging]

x-shadowplan: &shadowplan
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 30s
  timeout: 20s
  retries: 3
  start_period: 30s

x-console-health: &console-health
  <<: *health
  test:
    - CMD
    - python
    - -c
    - import http.client as h; c = h.HTTPConnection('127.0.0.1', 8640); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)

x-production: &production
  <<: *shadowplan
  image: shadowplan:${PRODUCTION_TAG:-latest}
  networks: [production]
  depends_on:
    redis: {condition: service_healthy}
  volumes:
    - &production-settings ./config/production/shadowplan.toml:/etc/shadowplan/shadowplan.toml:ro

x-production-environment: &production-environment
  SHADOWPLAN_CONFIG: /etc/shadowplan/shadowplan.toml
  SHADOWPLAN_JOURNAL_URL: redis://production:${PRODUCTION_PASSWORD:-}@redis:6379/0
  SHADOWPLAN_KEY: ${SHADOWPLAN_KEY:-}

x-staging: &staging
  <<: *shadowplan
  image: shadowplan:${STAGING_TAG:-latest}
  profiles: [staging]
  networks: [staging]
  depends_on:
    redis: {condition: service_healthy}
    findings: {condition: service_healthy}
  volumes:
    - ./config/staging/shadowplan.toml:/etc/shadowplan/shadowplan.toml:ro
    - plugins:/var/lib/shadowplan-plugins:ro

x-staging-environment: &staging-environment
  SHADOWPLAN_CONFIG: /etc/shadowplan/shadowplan.toml
  SHADOWPLAN_JOURNAL_URL: redis://shadow:${SHADOW_PASSWORD:-}@redis:6379/0
  SHADOWPLAN_FINDINGS_URL: redis://findings:${FINDINGS_PASSWORD:-}@findings:6379/0
  SHADOWPLAN_KEY: ${SHADOWPLAN_KEY:-}

x-shadow: &shadow
  <<: *staging
  stop_grace_period: 1m
  env_file:
    - {path: config/staging/.env, required: false}  # Read-only credentials.
  environment:
    <<: *staging-environment
    SENTRY_DSN: ${STAGING_SENTRY_DSN:-}
  healthcheck:
    <<: *health
    test: [CMD, shadowplan, doctor, --health, shadow]

services:
  # The journal, and Celery's broker.
  redis:
    <<: *redis
    environment:
      PRODUCTION_PASSWORD: ${PRODUCTION_PASSWORD:-}
      SHADOW_PASSWORD: ${SHADOW_PASSWORD:-}
    volumes:
      - &redis-script ./config/start-redis.sh:/etc/shadowplan/start-redis.sh:ro
      - &redis-settings ./config/redis.conf:/etc/shadowplan/redis.conf:ro
      - &redis-users ./config/users.acl:/etc/shadowplan/users.acl:ro
      - journal:/data
    healthcheck:
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$PRODUCTION_PASSWORD redis-cli -p 6379 --user production ping | grep -q PONG
      interval: 5s
      start_period: 5m  # A large journal takes a while to load.

  worker:
    <<: *production
    build: {context: ., dockerfile: config/Dockerfile}  # The other services share this image.
    command: [worker]
    deploy: {replicas: 2}
    # A create that is killed in flight has an unknown outcome. Allow for your slowest one.
    stop_grace_period: 2h
    env_file:
      - {path: config/production/.env, required: false}  # Providers' credentials.
    environment: &worker-environment
      <<: *production-environment
      SHADOWPLAN_STAGING_FINDINGS_URLS: ${RETENTION_PASSWORD:+redis://retention:${RETENTION_PASSWORD}@findings:6379/0}
      SENTRY_DSN: ${SENTRY_DSN:-}
    volumes:
      - *production-settings
      - plugins:/var/lib/shadowplan-plugins
      - work:/var/lib/shadowplan  # The spool, and providers' working directory.
    healthcheck:
      <<: *health
      test: [CMD, shadowplan, doctor, --health, worker]

  scheduler:
    <<: *production
    command: [scheduler]
    environment: *production-environment
    healthcheck:
      <<: *health
      test: [CMD, shadowplan, doctor, --health, scheduler]

  console:
    <<: *production
    command: [web, --host, 0.0.0.0, --port, "8640"]
    ports: ["127.0.0.1:8640:8640"]
    environment:
      <<: *production-environment
      SHADOWPLAN_CONSOLE_TOKEN: ${CONSOLE_TOKEN:-}
      # A token's previews wait there for a shadow.
      SHADOWPLAN_FINDINGS_URL: ${FINDINGS_PASSWORD:+redis://findings:${FINDINGS_PASSWORD}@findings:6379/0}
    healthcheck: *console-health

  # One command as production: docker compose run --rm cli status
  cli:
    <<: *production
    profiles: [tools]
    restart: "no"
    environment: *worker-environment
    volumes:
      - *production-settings
      - plugins:/var/lib/shadowplan-plugins
      - work:/var/lib/shadowplan

  # Staging's own Redis, so that a shadow writes nothing to production's.
  findings:
    <<: *redis
    profiles: [staging, candidate]
    environment:
      FINDINGS_PASSWORD: ${FINDINGS_PASSWORD:-}
      RETENTION_PASSWORD: ${RETENTION_PASSWORD:-}
    volumes: [*redis-script, *redis-settings, *redis-users, "findings:/data"]
    healthcheck:
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$FINDINGS_PASSWORD redis-cli -p 6379 --user findings ping | grep -q PONG
      interval: 5s
      start_period: 5m

  # Replays every job through staging's build, and serves the previews that tokens ask for.
  shadow:
    <<: *shadow
    command: [shadow]

  # Plans every instance with the provider version in CANDIDATE.
  shadow-candidate:
    <<: *shadow
    profiles: [candidate]
    command: [shadow, --candidate, "${CANDIDATE:-set CANDIDATE in .env}"]

  staging-console:
    <<: *staging
    profiles: [staging, candidate]
    command: [web, --host, 0.0.0.0, --port, "8640"]
    ports: ["127.0.0.1:8641:8640"]
    environment:
      <<: *staging-environment
      SHADOWPLAN_CONSOLE_TOKEN: ${STAGING_CONSOLE_TOKEN:-}
    healthcheck: *console-health

networks:
  production:
  staging:

volumes:
  journal:
  findings:
  plugins:
  work:
