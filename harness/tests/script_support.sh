# shellcheck shell=bash
# Shared by the shell tests. Each is given the source folder and the build folder.
set -euo pipefail
export source_dir=$1 binary_dir=$2
export lockstep=$binary_dir/bin/lockstep
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# Skips the test for want of something, unless LOCKSTEP_REQUIRE names it.
skip_without() {
  [[ ${LOCKSTEP_REQUIRE:-} != *"$1"* ]] || fail "$1 is required, but missing"
  echo "skipped: $1 is missing"
  exit 77
}
