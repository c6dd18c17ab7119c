#pragma once

#include <functional>
#include <sstream>

#include "engine/core/kernel.hpp"
#include "engine/tests/support.hpp"
#include "harness/cli/command.hpp"

namespace lockstep {

struct Outcome {
  int exit;
  std::string out;
  std::string err;
};

/// Runs the command line in this process, so that a test can plant a fault first.
Outcome lockstep(const std::vector<std::string>& arguments);

/// The same, for arguments that hold no spaces.
inline Outcome lockstep_line(const std::string& line) { return lockstep(split(line, " ")); }

/// Matches an outcome with this exit code, and with the text in either stream.
MATCHER_P2(exits, exit, text, "") {
  *result_listener << "it exited with " << arg.exit << ":\n" << arg.out << arg.err;
  return arg.exit == exit && (arg.out + arg.err).find(text) != std::string::npos;
}

/// Whether the environment's LOCKSTEP_REQUIRE forbids skipping the tests that need this.
inline bool is_required(std::string_view what) {
  const char* required = std::getenv("LOCKSTEP_REQUIRE");
  return required && std::string_view(required).find(what) != std::string_view::npos;
}

/// Makes the backend "planted" a copy of cpu whose kernels `edit` has changed.
void plant(std::function<void(std::vector<Kernel>&)> edit);

/// Plants a fault in every kernel of one op, for calls in one type. It is called in place of the
/// kernel, and given the kernel.
using Fault = std::function<void(const Call&, const Arguments&, const Plan& correct)>;
void plant(const std::string& op, const Fault& fault, DType storage = DType::f32);

}  // namespace lockstep
