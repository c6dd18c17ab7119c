#!/usr/bin/env bash
# One run checks an op on every backend. Each must get its own verdict, and no trouble may pass.
# shellcheck source=tests/script_support.sh
source "$(dirname "$0")/script_support.sh"

# Prints the exit codes that the given backends' tests would have.
codes_of() {
  local backends=()
  while [[ $1 != -- ]]; do backends+=("$1") && shift; done
  "$source_dir/tests/tools/check_op" "$binary_dir/tests/split_check" "$scratch/out" \
    "${backends[@]}" "$@" >"$scratch/log" 2>&1 || { echo broken && return; }
  for backend in "${backends[@]}"; do head -n 1 "$scratch/out/$backend"; done | xargs
}
expect() {
  local codes
  codes=$(codes_of "${@:2}")
  [[ $codes == "$1" ]] || fail "got '$codes', not '$1', from ${*:2}: $(cat "$scratch/log")"
}

mkdir "$scratch/cases"
cat >"$scratch/cases/relu.toml" <<'TOML'
op = "relu"
[[case]]
name = "sizes"
inputs = { x = ["n"] }
sweep = [20, 21]
TOML
check=("$lockstep" check --op relu --cases "$scratch/cases" --backend cpu)
troubled=(--backend trial --plugin "$binary_dir/harness/run/tests/libtroubled.so")

expect "0 77" cpu absent -- "${check[@]}"
expect "0 0" cpu trial -- "${check[@]}" "${troubled[@]}"
for trouble in tail crash; do
  expect "0 1" cpu trial -- env TROUBLE=$trouble "${check[@]}" "${troubled[@]}"
done
grep -q 'relu/sizes(n=21)' "$scratch/out/trial" || fail "the verdict does not name the case"
# A failure that belongs to none of the backends, a missing golden, and a run that leaves no result.
expect "1 1" cpu absent -- env TROUBLE=tail "${check[@]}" "${troubled[@]}"
printf '[[case]]\nname = "pinned"\ninputs = { x = [3] }\n' >>"$scratch/cases/relu.toml"
expect "1 1" cpu absent -- "${check[@]}"
expect broken cpu -- true
