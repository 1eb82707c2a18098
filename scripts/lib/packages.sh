# shellcheck shell=bash
# The Debian packages that mlac needs, and their installation.

install_build_packages() {
  install_packages clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools cmake ninja-build ccache \
    libzstd-dev zlib1g-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libcurl4-openssl-dev libssl-dev \
    libpcre2-dev libutf8proc-dev libboost-dev
}

install_test_packages() {
  install_packages libgtest-dev libgmock-dev libboost-context-dev libclang-rt-22-dev python3-numpy python3-pytest \
    python3-jinja2 python3-venv
}

install_lint_packages() { install_packages clang-format-22 clang-tidy-22 shellcheck python3-venv; }

install_packages() {
  [[ -z ${MLAC_SKIP_INSTALL:-} ]] || return 0
  local by_hand="Install them another way, and set MLAC_SKIP_INSTALL=1." package missing=() unknown=() as_root=()
  command -v apt-get >/dev/null || fail "this system has no apt. mlac needs what Debian calls: $*. $by_hand"

  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "there is no sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  # One unreachable source fails the update, and it may be one that mlac does not need.
  "${as_root[@]}" apt-get -qq update >&2 || echo "apt-get update failed; trying the package lists as they are" >&2
  for package in "${missing[@]}"; do
    [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] || unknown+=("$package")
  done
  if [[ ${unknown[*]} == *-22* ]]; then
    fail "apt does not offer ${unknown[*]}. mlac needs LLVM and MLIR 22, which Debian 12 has in its security" \
      "updates. Add a source that has them, or set MLAC_SKIP_INSTALL=1 and pass -DLLVM_CONFIG=PATH to scripts/build."
  elif ((${#unknown[@]})); then
    fail "apt does not offer ${unknown[*]}. $by_hand"
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -y -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}" >&2 || fail "apt could not install ${missing[*]}"
}
