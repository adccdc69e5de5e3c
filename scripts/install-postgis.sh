#!/usr/bin/env bash
# Installs PostGIS for the tests of its functions, unless their PostgreSQL has it.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

pg_config=${FRESHGATE_PG_BIN:+$FRESHGATE_PG_BIN/}pg_config
if [ -e "$("$pg_config" --sharedir 2>/dev/null)/extension/postgis.control" ]; then
    exit 0
fi
[[ $("$pg_config" --version 2>/dev/null) =~ [0-9]+ ]] || true
install_packages PostGIS "apt=postgresql-${BASH_REMATCH[0]:-*}-postgis-3" {brew,dnf,pacman,apk}=postgis
