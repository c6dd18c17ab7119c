#!/usr/bin/env bash
# The goldens open in HDF5's own tools, and stay small.
# shellcheck source=tests/script_support.sh
source "$(dirname "$0")/script_support.sh"
command -v h5dump >/dev/null || skip_without h5dump

for golden in "$source_dir"/golden/*/*.h5; do
  h5dump "$golden" >"$scratch/dump" || fail "h5dump cannot read $golden"
  grep -q '"lockstep-golden"' "$scratch/dump" || fail "$golden does not name its format"
  grep -q H5T_IEEE_F64LE "$scratch/dump" || fail "$golden holds no float64 results"
done
bytes=$(cat "$source_dir"/golden/*/*.h5 | wc -c)
((bytes < 15000000)) || fail "the goldens take $bytes bytes, and the limit is 15 MB"
echo "h5dump reads all $bytes bytes of goldens"
