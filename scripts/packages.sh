# shellcheck shell=bash
# Source this file for install_packages.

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
