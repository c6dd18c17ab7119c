// Scores the search on simulated hunts, and exits 1 if it misses a target.

#include <fmt/core.h>

#include <charconv>
#include <cstdio>

#include "bisect/benchmark/simulation.hpp"

namespace {

using namespace lockstep::bisect;

bool read_number(std::string_view text, int& number) {
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && stop == text.end() && number > 0;
}

int usage() {
  std::fputs("usage: bisect_benchmark [HUNTS [FIRST_SEED [START_OF_A_NAME]]]\n", stderr);
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  int hunts = 1000;
  int first_seed = 1;
  if (argc > 4 || (argc > 1 && !read_number(argv[1], hunts)) ||
      (argc > 2 && !read_number(argv[2], first_seed))) {
    return usage();
  }
  int scored = 0;
  bool all_met = true;
  for (const Scenario& scenario : scenarios()) {
    if (argc > 3 && !scenario.name.starts_with(argv[3])) continue;
    if (scored++ == 0) {
      std::puts("scenario           right   wrong  missed    runs  builds rechecks  target");
    }
    const Score score = simulate(scenario, hunts, first_seed);
    const bool met = score.meets(scenario.target);
    all_met &= met;
    fmt::print("{:<16} {:6.1f}% {:6.1f}% {:6.1f}% {:7.1f} {:7.1f} {:8.1f}  {}\n", scenario.name,
               100 * score.right, 100 * score.wrong, 100 * score.missed, score.runs, score.builds,
               score.rechecks, met ? "met" : "MISSED");
    std::fflush(stdout);
  }
  if (scored == 0) return usage();
  return all_met ? 0 : 1;
}
