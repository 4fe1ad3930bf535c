#!/bin/sh
# Starts Redis with redis.conf and users.acl from this folder. Passwords come from the environment,
# and only their hashes reach the disk. Arguments go to redis-server.
#
#   start-redis.sh --print-acl    prints the ACL file, for a Redis that is started some other way
set -eu
here=$(dirname "$0")

users() {
    awk '/^ *(#|$)/ { next }
         /^user / { printf "%s%s", newline, $0; newline = "\n"; next }
         { sub(/^ +/, ""); printf " %s", $0 }
         END { print "" }' "$here/users.acl"
}

acl=$(users)
for name in $(printf '%s\n' "$acl" | sed -n 's/.*#\${\([A-Z_]*\)}.*/\1/p'); do
    password=$(printenv "$name" || true)
    case $password in
    "")
        acl=$(printf '%s\n' "$acl" | grep -vF "\${$name}")
        ;;
    *[!A-Za-z0-9._~-]*)
        echo "$name goes into URLs, so use only letters, digits and . _ ~ - in it." >&2
        exit 1
        ;;
    ????????????????*)
        hash=$(printf %s "$password" | sha256sum | cut -d ' ' -f 1)
        acl=$(printf '%s\n' "$acl" | sed "s/\${$name}/$hash/")
        ;;
    *)
        echo "$name has under 16 characters. Make one with: openssl rand -hex 24" >&2
        exit 1
        ;;
    esac
done

if [ "$acl" = "user default off" ]; then
    echo "No Redis password is set. Fill in .env, as config/env.example shows." >&2
    exit 1
fi
if [ "${1:-}" = --print-acl ]; then
    printf '%s\n' "$acl"
    exit
fi

file="${TMPDIR:-/tmp}/shadowplan-users.$$.acl"
(umask 077 && rm -f "$file" && set -C && printf '%s\n' "$acl" >"$file")
settings="$here/redis.conf"

# Under Sentinel, Redis writes its role into its settings, which must then outlast it.
if [ -n "${NODE:-}" ]; then
    settings=node.conf
    [ -s node.conf ] || (
        umask 077
        echo "include $here/redis.conf"
        echo "replica-announce-ip $NODE"
        echo "masteruser replication"
        echo "masterauth $REPLICATION_PASSWORD"
        [ "$NODE" = "$FIRST_PRIMARY" ] || echo "replicaof $FIRST_PRIMARY ${FIRST_PORT:-6379}"
    ) >node.conf
    chmod 600 node.conf
fi
exec redis-server "$settings" --aclfile "$file" "$@"
