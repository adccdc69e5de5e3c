#!/usr/bin/env bash
# Checks the format of every language in the repository, and lints it.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
. scripts/packages.sh

cargo fmt --check
cargo clippy --locked --all-targets --test citus -- -D warnings
# Again without the tests' feature, which can hide dead code.
cargo clippy --locked -- -D warnings

command -v shellcheck >/dev/null ||
    install_packages ShellCheck {apt,pacman,apk,brew}=shellcheck {dnf,zypper}=ShellCheck
find .ci scripts tests -type f \( -name '*.sh' -o -path .ci/run \) -exec shellcheck -x {} +

# This brings a JDK along.
tests/drivers/install.sh

ruff_home=target/ruff
install_if_changed Ruff "$ruff_home" with_pip ruff==0.17.8
"$ruff_home/bin/ruff" check
"$ruff_home/bin/ruff" format --check tests

web_home=target/web-tools
install_if_changed "the dashboard's linters" "$web_home" with_npm @biomejs/biome@2.6.11 typescript@7.1.2
web_bin=$PWD/$web_home/node_modules/.bin
(cd src/admin/dashboard && "$web_bin/biome" ci --error-on-warnings && "$web_bin/tsc")

find tests -name '*.java' -exec javac -Xlint:all -Werror -d target/java-lint {} +
