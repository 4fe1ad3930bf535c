#!/bin/sh
# Starts a Sentinel for docker-compose.sentinel.yml. It keeps what it learns in the current folder.
# Clients log in as `watcher`, who may only ask. Arguments go to redis-server.
set -eu
for name in REPLICATION_PASSWORD SENTINEL_PASSWORD; do
    if ! printenv "$name" | grep -Eqx '[A-Za-z0-9._~-]{16,}'; then
        echo "Set $name in .env, to what this prints: openssl rand -hex 24" >&2
        exit 1
    fi
done
umask 077
[ -s sentinel.conf ] || cat >sentinel.conf <<END
sentinel resolve-hostnames yes
sentinel announce-hostnames yes
sentinel monitor journal $FIRST_PRIMARY ${FIRST_PORT:-6379} 2
sentinel auth-user journal replication
sentinel auth-pass journal $REPLICATION_PASSWORD
sentinel down-after-milliseconds journal 5000
sentinel failover-timeout journal 30000
sentinel sentinel-user replication
sentinel sentinel-pass $REPLICATION_PASSWORD
user default off
user replication on >$REPLICATION_PASSWORD ~* &* +@all
user watcher on >$SENTINEL_PASSWORD -@all +hello +ping +client|setinfo +sentinel|masters +sentinel|get-master-addr-by-name +sentinel|replicas +sentinel|slaves
END
exec redis-server sentinel.conf --sentinel "$@"
