#!/usr/bin/env bash
# Installs Prometheus and promtool, unless they are there. The tests start a Prometheus of their own.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

if ! command -v prometheus >/dev/null; then
    install_packages Prometheus {apt,dnf,pacman,apk,brew}=prometheus \
        zypper=golang-github-prometheus-prometheus
    turn_service_off prometheus
fi
command -v promtool >/dev/null || install_packages promtool apt=promtool
