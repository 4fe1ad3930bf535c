# Two replicas of the journal, and three Sentinels:
#   docker compose -f docker-compose.yml -f docker-compose.sentinel.yml up -d
# On one host this survives a process and not the host. Place the six as you would any Sentinel set.

x-node: &node
  extends: {file: docker-compose.yml, service: redis}

x-replica: &replica
  <<: *node
  environment: &node-environment
    REPLICATION_PASSWORD: ${REPLICATION_PASSWORD:-}
    FIRST_PRIMARY: redis

x-sentinel: &sentinel
  image: redis:8-alpine
  entrypoint: [sh, /etc/shadowplan/start-sentinel.sh]
  user: redis
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [production, staging]
  environment:
    REPLICATION_PASSWORD: ${REPLICATION_PASSWORD:-}
    SENTINEL_PASSWORD: ${SENTINEL_PASSWORD:-}
    FIRST_PRIMARY: redis
  healthcheck:
    test:
      - CMD-SHELL
      - REDISCLI_AUTH=$$SENTINEL_PASSWORD redis-cli -p 26379 --user watcher ping | grep -q PONG
    interval: 5s

x-production: &production
  environment:
    SHADOWPLAN_JOURNAL_URL: redis+sentinel://production:${PRODUCTION_PASSWORD:-}@sentinel-1,sentinel-2,sentinel-3/journal/0?sentinel_username=watcher&sentinel_password=${SENTINEL_PASSWORD:-}

x-staging: &staging
  environment:
    SHADOWPLAN_JOURNAL_URL: redis+sentinel://shadow:${SHADOW_PASSWORD:-}@sentinel-1,sentinel-2,sentinel-3/journal/0?sentinel_username=watcher&sentinel_password=${SENTINEL_PASSWORD:-}

services:
  redis:
    environment: {<<: *node-environment, NODE: redis}
  replica-1:
    <<: *replica
    environment: {<<: *node-environment, NODE: replica-1}
    volumes: ["replica-1:/data"]
  replica-2:
    <<: *replica
    environment: {<<: *node-environment, NODE: replica-2}
    volumes: ["replica-2:/data"]
  sentinel-1:
    <<: *sentinel
    volumes: [&script ./config/start-sentinel.sh:/etc/shadowplan/start-sentinel.sh:ro, "sentinel-1:/data"]
  sentinel-2:
    <<: *sentinel
    volumes: [*script, "sentinel-2:/data"]
  sentinel-3:
    <<: *sentinel
    volumes: [*script, "sentinel-3:/data"]
  worker: *production
  scheduler: *production
  console: *production
  cli: *production
  shadow: *staging
  shadow-candidate: *staging
  staging-console: *staging

volumes:
  replica-1:
  replica-2:
  sentinel-1:
  sentinel-2:
  sentinel-3:
