#!/usr/bin/env bash
# Installs Pgpool-II, unless the benchmarks would find it.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

if ! PATH=$PATH:/usr/sbin command -v pgpool >/dev/null; then
    install_packages Pgpool-II apt=pgpool2 {dnf,zypper}=pgpool-II apk=pgpool brew=pgpool-ii
    turn_service_off pgpool2
fi
