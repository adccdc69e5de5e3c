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

find tests -name '*.java' -exec javac -Xlint:all -Werror -d target/java-lint {} +
