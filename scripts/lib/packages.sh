# shellcheck shell=bash
# The Debian packages that mlac needs, and their installation.

install_build_packages() {
  install_packages clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools cmake ninja-build ccache \
    libzstd-dev zlib1g-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libcurl4-openssl-dev libssl-dev \
    libpcre2-dev libutf8proc-dev libboost-dev libedit-dev libopenmpi-dev python3-pip
}

install_test_packages() {
  install_packages libgtest-dev libgmock-dev libboost-context-dev libclang-rt-22-dev python3-numpy python3-pytest \
    python3-pytest-xdist python3-jinja2 python3-venv dpkg-dev file openmpi-bin iproute2 pkgconf chromium-headless-shell
}

install_wheel_packages() { install_packages python3-venv binutils; }

install_lint_packages() { install_packages clang-format-22 clang-tidy-22 shellcheck python3-venv; }

apt_offers() { [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# One unreachable source fails the update, and it may be one that mlac does not need.
update_apt() {
  as_root apt-get -qq update >&2 || echo "apt-get update failed; trying the package lists as they are" >&2
}

# A new system has no package lists until its first update.
apt_lacks_mlir() {
  apt_offers libmlir-22-dev || ! command -v apt-get >/dev/null || update_apt
  ! apt_offers libmlir-22-dev
}

install_packages() {
  [[ -z ${MLAC_SKIP_INSTALL:-} ]] || return 0
  local by_hand="Run scripts/build --conda, or install them another way and set MLAC_SKIP_INSTALL=1."
  local package missing=() unknown=()
  command -v apt-get >/dev/null || fail "this system has no apt. mlac needs what Debian calls: $*. $by_hand"

  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || command -v sudo >/dev/null ||
    fail "there is no sudo. Run scripts/build --conda, or as root: apt-get install ${missing[*]}"
  update_apt
  for package in "${missing[@]}"; do
    apt_offers "$package" || unknown+=("$package")
  done
  if [[ ${unknown[*]} == *-22* ]]; then
    fail "apt does not offer ${unknown[*]}. mlac needs LLVM and MLIR 22, which Debian 12 has in its security" \
      "updates. Add a source that has them, or install micromamba and run scripts/build --conda."
  elif ((${#unknown[@]})); then
    fail "apt does not offer ${unknown[*]}. $by_hand"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}" >&2 || fail "apt could not install ${missing[*]}"
}
