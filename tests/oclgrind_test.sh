#!/usr/bin/env bash
# Runs a small case of every device kernel under Oclgrind, which sees the races and overreads that
# PoCL hides. Oclgrind exits 0 whatever it finds, so its log decides.
# shellcheck source=tests/script_support.sh
source "$(dirname "$0")/script_support.sh"
command -v oclgrind >/dev/null || skip_without oclgrind
[[ -e $binary_dir/lib/lockstep-opencl.so ]] || skip_without opencl

# On one group, every kernel has to loop over its work and reuse its shared memory. That run
# is in 16 bits, where a buffer that is read as f32 is overrun.
for run in 1/f16 8192/f32; do
  LOCKSTEP_MAX_GROUPS=${run%/*} oclgrind --data-races --uniform-writes --check-api --inst-counts \
    --log "$scratch/log" "$lockstep" check small --dtype "${run#*/}" \
    --backend opencl --require opencl --exact-buffers \
    >"$scratch/out" || fail "the check failed: $(grep -A8 -E '^(FAIL|ERROR)' "$scratch/out")"
  [[ ! -s $scratch/log ]] || fail "Oclgrind found faults: $(head -n 60 "$scratch/log")"
done

kernels=$(sed -n 's/^KERNEL \([a-z0-9_]*\)(.*/\1/p' "$source_dir"/engine/backends/device/kernels/*.cl)
[[ -n $kernels ]] || fail "found no kernels in the source"
for kernel in $kernels; do
  grep -q "Instructions executed for kernel '$kernel'" "$scratch/out" ||
    fail "no case named 'small' runs the kernel $kernel"
done
echo "no races or stray accesses in $(wc -w <<<"$kernels") kernels"
