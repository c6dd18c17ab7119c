#pragma once

#include "harness/cli/command.hpp"
#include "harness/gate/record.hpp"

namespace lockstep::cli {

/// Prints the comparisons, adds them to the document, and returns their verdict.
Exit report_gate(const gate::Record& base, const gate::Record& head,
                 const gate::Comparisons& comparisons, Console& console, Json& document);

}  // namespace lockstep::cli
