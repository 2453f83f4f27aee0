# shellcheck shell=bash
# Installs Debian and Ubuntu packages where it may, and otherwise names them.

# Prints each of the given packages that is not installed.
missing_packages() {
  local package
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -x installed >/dev/null || echo "$package"
  done
}

may_install() {
  [[ ${TRAINER_INSTALL:-1} != 0 ]] && command -v apt-get >/dev/null || return 1
  [[ $(id -u) != 0 ]] || return 0
  # Only an administrator is asked for a password: clusters report the attempts of others.
  sudo --non-interactive true 2>/dev/null ||
    { [[ " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]] && command -v sudo >/dev/null && sudo true; }
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@")
  [[ $(id -u) == 0 ]] || command=(sudo "${command[@]}")
  "${command[@]}"
}

# Never fails: a cluster's modules or a conda prefix may provide what apt does not.
install_packages() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0

  if may_install; then
    echo "Installing ${missing[*]}"
    apt_get update || true # One unreachable source need not matter.
    apt_get install --yes --no-install-recommends "${missing[@]}" && return 0
  fi
  echo "These Debian packages are missing and were not installed: ${missing[*]}"
  echo "Going on with what PATH and CMAKE_PREFIX_PATH provide."
} >&2
