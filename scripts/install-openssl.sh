#!/usr/bin/env bash
# Installs OpenSSL's headers, which the build needs, and its program, with which the tests make
# certificates.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

# The build finds the headers through pkg-config, OPENSSL_DIR or Homebrew.
has_headers() {
    pkg-config --exists openssl 2>/dev/null || [ -n "${OPENSSL_DIR:-}" ] ||
        brew list openssl@3 >/dev/null 2>&1
}

if ! has_headers || ! command -v openssl >/dev/null; then
    install_packages OpenSSL apt='libssl-dev openssl pkg-config' dnf='openssl-devel openssl pkgconf' \
        zypper='libopenssl-devel openssl pkg-config' pacman='openssl pkgconf' \
        apk='openssl-dev openssl pkgconf' brew=openssl@3
fi
