#!/usr/bin/env bash
# The example plug-ins build outside the tree, from their own file and the one header.
# shellcheck source=tests/script_support.sh
source "$(dirname "$0")/script_support.sh"
mkdir "$scratch/lockstep"
cp "$source_dir/engine/include/lockstep/plugin.h" "$scratch/lockstep"
cp "$source_dir"/examples/plugins/* "$scratch"
cd "$scratch"

# Runs `lockstep check` with the arguments that follow the exit code and the text that it must give.
expect() {
  local code=0
  "$lockstep" check "${@:3}" >out 2>&1 || code=$?
  if [[ $code != "$1" ]] || ! grep -qF -- "$2" out; then fail "exit $code from check ${*:3}: $(cat out)"; fi
}

if [[ $3 == c ]]; then
  (($(wc -l <softmax.c) < 100)) || fail "the C example has 100 lines or more"
  flags=(-std=c99 -pedantic -Wall -Wextra -Werror -O2 -shared -fPIC -fvisibility=hidden -I .)
  cc "${flags[@]}" softmax.c -o right.so -lm
  expect 0 "plain C on the host" --plugin right.so --op softmax
  sed 's/largest = -INFINITY/largest = 0/' softmax.c >wrong.c
  cc "${flags[@]}" wrong.c -o wrong.so -lm
  expect 1 "--kernel example/loops --plugin wrong.so" --plugin wrong.so --op softmax
  expect 2 "wrong.so: there already is a backend named 'example'" --plugin right.so --plugin wrong.so
  exit
fi

command -v nvcc >/dev/null || skip_without nvcc
nvcc -std=c++20 --Werror all-warnings -shared -Xcompiler -fPIC -I . linear.cu -o linear.so
if "$lockstep" check --backend cuda relu/small >/dev/null; then
  expect 0 "the first CUDA device" --plugin linear.so --op linear
else
  expect 3 "cuda-example skipped: " --plugin linear.so linear/small
fi
