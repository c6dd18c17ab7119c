// GCC's OpenMP lets a waiting thread spin for milliseconds. On a busy machine it then holds the
// core that the thread it waits for needs, and a step takes ten to thirty times as long.
//
// OpenMP reads its settings as it loads, so this is a library of its own, which starts before it.

#include "engine/early/short_spin.hpp"

#include <cstdlib>

namespace lockstep {
namespace {

constexpr const char* variable = "GOMP_SPINCOUNT";
/// Some tens of microseconds: enough to stay awake from one call to the next.
constexpr const char* spins = "4000";

const bool was_set =
    !std::getenv("OMP_WAIT_POLICY") && !std::getenv(variable) && setenv(variable, spins, 0) == 0;

}  // namespace

void forget_short_spin() {
  if (was_set) unsetenv(variable);
}

}  // namespace lockstep
