#!/usr/bin/env bash
# Checks the format of every language in the repository, and lints it.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
. scripts/packages.sh

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
# Again without the tests' feature, which can hide dead code.
cargo clippy --locked -- -D warnings

command -v shellcheck >/dev/null ||
    install_packages ShellCheck {apt,pacman,apk,brew}=shellcheck {dnf,zypper}=ShellCheck
find .ci scripts tests -type f \( -name '*.sh' -o -path .ci/run \) -exec shellcheck -x {} +
