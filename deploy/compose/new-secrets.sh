#!/bin/sh
# Compose mounts each file with its own mode, for users of other ids, so it is the folder that keeps them private.
set -eu
cd "$(dirname "$0")"
mkdir -m 700 secrets
for name in audit_key postgres_password grafana_password; do
    od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"secrets/$name"
done
printf 'postgresql://tocsin:%s@postgres/tocsin' "$(cat secrets/postgres_password)" >secrets/database
chmod 644 secrets/*
