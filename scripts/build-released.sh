#!/usr/bin/env bash
# Builds the first release once, for the tests of the upgrade, and prints the program's path.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=5debc84
mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
program=$target/released/freshgate-$commit

if [ ! -x "$program" ]; then
    if ! git cat-file -e "$commit^{commit}"; then
        echo "The tests of the upgrade need commit $commit. In a shallow clone, run: git fetch --unshallow" >&2
        exit 1
    fi
    sources=$(mktemp -d)
    trap 'rm -rf "$sources"' EXIT
    git archive "$commit" | tar -x -C "$sources"
    cd "$sources"
    # It shares our target directory for the sake of the dependencies. With a version and a program
    # name of its own, Cargo does not take its files for ours.
    for manifest in Cargo.toml Cargo.lock; do
        sed -i.bak '/^name = "freshgate"$/{n;s/.*/version = "0.0.0"/;}' "$manifest"
    done
    printf '\n[[bin]]\nname = "freshgate-released"\npath = "src/main.rs"\n' >>Cargo.toml
    # Building a test, if only an empty one, gives the dependencies the features that our tests do.
    : >tests/integration/main.rs
    cargo build --locked --target-dir "$target" --bin freshgate-released --test integration >&2
    mkdir -p "$target/released"
    cp "$target/debug/freshgate-released" "$program.$$"
    mv "$program.$$" "$program"
fi
echo "$program"
