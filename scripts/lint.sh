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

# This brings Python's venv module and a JDK along.
tests/drivers/install.sh

ruff_version=0.17.8
ruff_home=target/ruff-$ruff_version
if [ ! -x "$ruff_home/bin/ruff" ]; then
    echo "Missing: Ruff. To install into $ruff_home: ruff==$ruff_version" >&2
    [ -z "${FRESHGATE_NO_INSTALL:-}" ] || exit 1
    python3 -m venv --clear "$ruff_home"
    "$ruff_home/bin/pip" install --quiet --disable-pip-version-check "ruff==$ruff_version"
fi
"$ruff_home/bin/ruff" check
"$ruff_home/bin/ruff" format --check tests

web_tools=(@biomejs/biome@2.6.11 typescript@7.1.2)
web_home=target/web-tools
if [ "$(cat "$web_home/installed.txt" 2>/dev/null)" != "${web_tools[*]}" ]; then
    command -v npm >/dev/null || install_packages npm {apt,dnf,pacman,apk}=npm brew=node
    echo "Missing: the dashboard's linters. To install into $web_home: ${web_tools[*]}" >&2
    [ -z "${FRESHGATE_NO_INSTALL:-}" ] || exit 1
    npm install --silent --no-save --ignore-scripts --prefix "$web_home" "${web_tools[@]}"
    echo "${web_tools[*]}" >"$web_home/installed.txt"
fi
web_bin=$PWD/$web_home/node_modules/.bin
(cd src/admin/dashboard && "$web_bin/biome" ci --error-on-warnings && "$web_bin/tsc")

find tests -name '*.java' -exec javac -Xlint:all -Werror -d target/java-lint {} +
