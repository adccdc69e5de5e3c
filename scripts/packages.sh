# shellcheck shell=bash
# Source this file for the functions that install what the build and the tests need.

# install_packages WHAT MANAGER='PACKAGE...'...
#
# Installs WHAT with the first of the named package managers that this system has, after saying
# so. Managers: apt, dnf, zypper, pacman, apk, brew. With FRESHGATE_NO_INSTALL set, it only says
# what to run, and fails.
install_packages() {
    local what=$1 choice manager packages command
    shift
    for choice in "$@"; do
        manager=${choice%%=*}
        packages=${choice#*=}
        command -v "${manager/#apt/apt-get}" >/dev/null || continue
        case $manager in
        apt) command="apt-get update -q; DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends" ;;
        dnf | zypper) command="$manager install -y" ;;
        pacman) command="pacman -S --needed --noconfirm" ;;
        apk) command="apk add" ;;
        brew) command="brew install" ;;
        esac
        echo "Missing: $what. To install: $command $packages" >&2
        [ -z "${FRESHGATE_NO_INSTALL:-}" ] || return 1
        if [ "$manager" = brew ] || [ "$(id -u)" = 0 ]; then
            sh -c "$command $packages"
        elif command -v sudo >/dev/null; then
            sudo sh -c "$command $packages"
        else
            echo "That needs root, and there is no sudo. Run it as root, then try again." >&2
            return 1
        fi
        return
    done
    echo "Missing: $what. No package is known for this system: install it, then try again." >&2
    return 1
}

# install_if_changed WHAT DIRECTORY INSTALLER PACKAGE...
#
# Runs INSTALLER DIRECTORY PACKAGE..., after saying so, unless DIRECTORY was last given just these
# packages. With FRESHGATE_NO_INSTALL set, it only says what is missing, and fails.
install_if_changed() {
    local what=$1 directory=$2 installer=$3
    shift 3
    [ "$(cat "$directory/installed.txt" 2>/dev/null)" != "$*" ] || return 0
    echo "Missing: $what. To install into $directory: $*" >&2
    [ -z "${FRESHGATE_NO_INSTALL:-}" ] || return 1
    "$installer" "$directory" "$@"
    echo "$*" >"$directory/installed.txt"
}

# An INSTALLER that makes DIRECTORY a new virtual environment.
with_pip() {
    python3 -c 'import ensurepip' 2>/dev/null ||
        install_packages "Python with venv" apt=python3-venv dnf=python3 brew=python
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

with_npm() {
    command -v npm >/dev/null || install_packages npm {apt,dnf,pacman,apk}=npm brew=node
    npm install --silent --no-save --ignore-scripts --prefix "$@"
}

# turn_service_off NAME
#
# Debian's packages start their services. Call this just after installing one whose program alone
# is needed, so that no port is left open.
turn_service_off() {
    local command=(systemctl disable --now "$1")
    command -v apt-get >/dev/null && [ -d /run/systemd/system ] || return 0
    [ "$(id -u)" = 0 ] || command=(sudo "${command[@]}")
    echo "The package has started a service that is not needed. Running: ${command[*]}" >&2
    "${command[@]}"
}
