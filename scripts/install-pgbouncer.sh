#!/usr/bin/env bash
# Installs PgBouncer, the benchmarks' peer, unless they would find it.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

PATH=$PATH:/usr/sbin command -v pgbouncer >/dev/null ||
    install_packages PgBouncer {apt,dnf,zypper,pacman,apk,brew}=pgbouncer
