#!/usr/bin/env bash
# Installs PgBouncer, unless the tests and the benchmarks would find it.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

if ! PATH=$PATH:/usr/sbin command -v pgbouncer >/dev/null; then
    install_packages PgBouncer {apt,dnf,zypper,pacman,apk,brew}=pgbouncer
    turn_service_off pgbouncer
fi
