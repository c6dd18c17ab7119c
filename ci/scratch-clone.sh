# shellcheck shell=bash
# Shared by the scripts that plant regressions. Moves into a new clone of the committed Lockstep.
set -euo pipefail
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
lockstep=${LOCKSTEP:-$top/build/bin/lockstep}
[[ -x $lockstep ]] || { echo "Build first: cmake --preset default && cmake --build build" >&2; exit 2; }
scratch=$(mktemp -d -t lockstep-scratch-XXXXXX)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
export XDG_CACHE_HOME=$scratch/cache CCACHE_DIR=${CCACHE_DIR:-$(ccache --get-config cache_dir)}
git clone --quiet "$top" "$scratch/lockstep"
cd "$scratch/lockstep"

# commit SUBJECT: commits every change, and prints the hash.
commit() {
  git -c user.name=Lockstep -c user.email=lockstep@example.invalid -c commit.gpgsign=false \
    commit --quiet --all --message "$1"
  git rev-parse HEAD
}

# replace FILE OLD NEW: changes the first OLD, which must be there.
replace() {
  local text
  text=$(<"$1")
  [[ $text == *"$2"* ]] || { echo "$1 no longer holds: $2" >&2; exit 2; }
  printf '%s\n' "${text/"$2"/"$3"}" >"$1"
}
