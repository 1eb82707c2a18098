# shellcheck shell=bash
# Where things are, and how a script reports and refuses. Every script sources this first.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
build=$(realpath -m "${MLAC_BUILD:-$root/build}")
# Absolute, so that it means the same to a program that starts in another folder.
export MLAC_BUILD=$build

heading() { printf '\n== %s\n' "$*"; }

fail() {
  echo "$0: $*" >&2
  exit 1
}

fail_usage() {
  echo "$0: $*; see --help" >&2
  exit 2
}

# A script's help is the comment at its top.
show_help() {
  sed -n '1d; /^#/!q; s/^# \?//p' "$0"
  exit 0
}
