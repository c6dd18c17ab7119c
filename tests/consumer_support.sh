# shellcheck shell=bash
# Builds and tests examples/consumer, for the package and for FetchContent alike.
# It needs $source_dir, $scratch and fail.

# test_consumer CMAKE_ARGUMENT...
# shellcheck disable=SC2154
test_consumer() {
  local project=$scratch/examples/consumer build=$scratch/consumer-build
  cp -r "$source_dir/examples" "$scratch"
  cmake -G Ninja -S "$project" -B "$build" --log-level=WARNING "$@"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  ctest --test-dir "$build" --output-on-failure --no-tests=error

  sed -i 's/largest = -INFINITY/largest = 0/' "$project/../plugins/softmax.c"
  sed -i 's/(i \* i)/(2 * i * i)/' "$project/write_dump.c"
  cmake --build "$build" --target softmax write_dump
  consumer_fails softmax 'kernel example/loops'
  consumer_fails squares 'scale: '
  consumer_fails kept_squares 'scale: '
  cmake --build "$build" --target kept_squares_accept
  ctest --test-dir "$build" --output-on-failure --no-tests=error -R '^kept_squares$'

  cp "$project/squares.npy" "$build"
  echo 'int main(void) { return 0; }' >"$project/write_dump.c"
  cmake --build "$build" --target write_dump
  consumer_fails squares 'did not write squares.npy'
  consumer_fails kept_squares 'did not write kept.npy'
  if cmake --build "$build" --target kept_squares_accept >/dev/null; then
    fail "the consumer accepted a stale dump"
  fi

  mkdir "$project/parts"
  cp "$project/squares.npy" "$project/parts/new.npy"
  cp "$project/squares.npy" "$project/parts/old.npy"
  cp -r "$project/parts" "$build"
  echo 'lockstep_add_diff_test(NAME parts EXPECTED parts ACTUAL parts
                               COMMAND touch parts/new.npy)' >>"$project/CMakeLists.txt"
  cmake "$build" --log-level=WARNING
  consumer_fails parts 'did not write parts/old.npy'
}

# consumer_fails TEST TEXT
consumer_fails() {
  local output
  if output=$(ctest --test-dir "$scratch/consumer-build" --output-on-failure -R "^$1\$" 2>&1); then
    fail "the consumer's test $1 passed with a fault"
  fi
  [[ $output == *"$2"* ]] || fail "the consumer's test $1 does not say '$2': $output"
}
