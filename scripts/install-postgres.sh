#!/usr/bin/env bash
# Installs PostgreSQL's server programs, unless the demo and the tests would find some.
set -euo pipefail
# shellcheck source=scripts/packages.sh
. "$(dirname "$0")/packages.sh"

oldest_version=15

# The places that src/cli/demo/server/programs.rs searches.
is_installed() {
    local directory
    for directory in "$(dirname "$(command -v initdb)")" "$(pg_config --bindir 2>/dev/null)" \
        /usr/lib/postgresql/*/bin /usr/pgsql-*/bin /usr/lib{,64}/postgresql*/bin /usr/local/pgsql*/bin \
        {/opt/homebrew,/usr/local}/opt/postgresql*/bin /Applications/Postgres.app/Contents/Versions/*/bin; do
        if [[ $("$directory/initdb" --version 2>/dev/null) =~ [0-9]+ ]] &&
            ((BASH_REMATCH[0] >= oldest_version)); then
            return 0
        fi
    done
    return 1
}

if [ -n "${FRESHGATE_PG_BIN:-}" ] || is_installed; then
    exit 0
fi
install_packages "PostgreSQL's server programs" apt=postgresql brew=postgresql@18 pacman=postgresql \
    {dnf,zypper}='postgresql-server postgresql-contrib' apk='postgresql postgresql-contrib'
if ! is_installed; then
    echo "This system's PostgreSQL is older than $oldest_version. Install a newer one from" \
        "https://www.postgresql.org/download/, or set FRESHGATE_PG_BIN to its bin directory." >&2
    exit 1
fi
