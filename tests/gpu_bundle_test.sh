#!/usr/bin/env bash
# Packs the bundle, unpacks it elsewhere, and runs its script with no GPU in sight.
# shellcheck source=tests/script_support.sh
source "$(dirname "$0")/script_support.sh"
[[ -e $binary_dir/lib/lockstep-cuda.so ]] || skip_without nvcc
export CUDA_VISIBLE_DEVICES=

echo 'print("peer ran")' >"$scratch/peer script.py"
"$source_dir/ci/gpu-bundle" --build "$binary_dir" --output "$scratch/bundle.tar.gz" "$scratch/peer script.py"
(($(wc -c <"$scratch/bundle.tar.gz") < 30000000)) || fail "the bundle is over 30 MB"
mkdir "$scratch/some where"
tar -xzf "$scratch/bundle.tar.gz" -C "$scratch/some where"
bundle="$scratch/some where/lockstep-gpu"
[[ -e "$bundle/extra/peer script.py" ]] || fail "the extra file is missing"
require_every_architecture "$bundle/lib/lockstep-cuda.so"

# On its own C library, every library that it loads must come from the bundle.
LOCKSTEP_BUNDLED_LIBC=1 LD_DEBUG=libs "$bundle/lockstep" check small --backend cpu 2>"$scratch/all"
sed -n '/find library=liblockstep_engine/,$p' "$scratch/all" >"$scratch/loads" # after the shell's own
grep -q 'calling init: .*libopenblas' "$scratch/loads" || fail "the loader reported nothing"
if grep 'calling init: ' "$scratch/loads" | grep -vF "$bundle"; then
  fail "those libraries came from outside the bundle"
fi

if LOCKSTEP_STEPS='xor|softmax$' "$bundle/run" "$scratch/no-gpu"; then
  fail "the script passed without a GPU"
fi
grep -q '"verdict": "fail"' "$scratch/no-gpu/check-softmax.json" ||
  fail "the script did not carry on past its first failure"
grep -q 'no NVIDIA' "$scratch/no-gpu/doctor.json" || fail "the cuda module did not load"
grep -q '"verdict": "fail"' "$scratch/no-gpu/summary.json" || fail "the summary hides the failure"

LOCKSTEP_BACKEND=cpu LOCKSTEP_STEPS=xor "$bundle/run" "$scratch/cpu" || fail "the script failed on cpu"
if LOCKSTEP_BACKEND=cpu LOCKSTEP_SECONDS=0 "$bundle/run" "$scratch/late"; then
  fail "the script passed though it had no time to check anything"
fi
grep -q 'out of time' "$scratch/late/summary.json" || fail "the summary hides what never ran"
