#!/bin/sh
# Runs shadowplan under tini, as process 1. Any process of the container can read the environment
# of that one, so our secrets reach shadowplan past it: on a descriptor that is read once and closed.
set -eu
pattern='(SHADOWPLAN|CELERY)_[A-Z_]*_(URLS?|TOKEN)|SHADOWPLAN_KEY|SENTRY_DSN'
names=$(awk 'BEGIN { for (name in ENVIRON) print name }' | grep -Ex "$pattern" || true)
exports=$(for name in $names; do
    printf "export %s='%s'\n" "$name" "$(printenv "$name" | sed "s/'/'\\\\''/g")"
done)
for name in $names; do unset "$name"; done
exec tini -- sh -c 'eval "$(cat <&3)" && exec shadowplan "$@" 3<&-' sh "$@" 3<<END
$exports
END
