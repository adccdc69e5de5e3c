#!/usr/bin/env bash
# Installs a minor release from before the WAL sender's catalog was mended (see
# src/sync/source/minor.rs), for the tests that use it as a source. Systems package only the latest.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
. scripts/packages.sh

version=15.11
link=target/old-postgresql
home=$PWD/target/postgresql-$version
# Root's servers run as another user, who may not be able to enter this checkout.
[ "$(id -u)" != 0 ] || home=/opt/freshgate-tests/postgresql-$version

if [ ! -x "$home/bin/initdb" ]; then
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    if [ -z "$conda" ]; then
        install_packages micromamba {brew,dnf,apk}=micromamba
        conda=micromamba
    fi
    echo "Missing: PostgreSQL $version. To install into $home, from conda-forge: postgresql=$version" >&2
    [ -z "${FRESHGATE_NO_INSTALL:-}" ] || exit 1
    "$conda" create --quiet --yes --prefix "$home" --channel conda-forge "postgresql=$version" >/dev/null
fi
mkdir -p target
ln -sfn "$home" "$link"
