#!/bin/bash
# Installs the drivers and other clients that the tests run, unless they are there.
# Python's go to target/drivers.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=scripts/packages.sh
. scripts/packages.sh

home=target/drivers
mkdir -p "$home"

if ! odbcinst -q -d 2>/dev/null | grep -q PostgreSQL; then
    install_packages "the PostgreSQL ODBC driver" \
        apt='unixodbc odbcinst odbc-postgresql' dnf='unixODBC postgresql-odbc'
fi

if ! java --list-modules 2>/dev/null | grep -q jdk.compiler; then
    install_packages "a Java development kit" \
        apt=default-jdk-headless dnf=java-latest-openjdk-devel brew=openjdk
fi

command -v curl >/dev/null || install_packages curl {apt,dnf,zypper,pacman,apk}=curl

if [ -z "${FRESHGATE_CHROMIUM:-}" ] && ! command -v chromium chromium-browser >/dev/null; then
    install_packages "Chromium (or name a browser of its kind in FRESHGATE_CHROMIUM)" \
        {apt,dnf,zypper,pacman,apk}=chromium
fi

link_jdbc() {
    local jar
    for jar in "${FRESHGATE_JDBC_JAR:-}" /usr/share/java/postgresql{,-jdbc}.jar; do
        [ -f "$jar" ] && ln -sf "$jar" "$home/postgresql.jar" && return
    done
    return 1
}
if ! link_jdbc; then
    install_packages "the PostgreSQL JDBC driver (or name its jar in FRESHGATE_JDBC_JAR)" \
        apt=libpostgresql-jdbc-java dnf=postgresql-jdbc
    link_jdbc
fi

read -ra drivers <<<"$(xargs <tests/drivers/requirements.txt)"
install_if_changed "the Python drivers" "$home/venv" with_pip "${drivers[@]}"
