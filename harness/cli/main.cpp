#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "harness/cli/command.hpp"

int main(int argc, char** argv) {
  const bool colour = isatty(STDOUT_FILENO) && !std::getenv("NO_COLOR");
  lockstep::cli::Console console(std::cout, std::cerr, colour, isatty(STDERR_FILENO));
  console.program = argv[0];
  return int(lockstep::cli::run({argv + 1, argv + argc}, console));
}
