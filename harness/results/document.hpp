// The keys that every command's result JSON has.
#pragma once

#include "engine/base/output.hpp"
#include "harness/results/checklist.hpp"
#include "harness/results/json.hpp"

namespace lockstep {

/// Its verdict is "incomplete", which is what a run that is killed leaves.
Json new_document(const std::string& command);

/// Sets `verdict`, `items`, `not_judged` and `waived`. A command that exits 0 with an answer, as
/// bisect does, may have put a `verdict` of its own there, which stays if the list passes.
void add_verdict(Json& document, const Checklist& list);

/// As `not_judged` and `waived` list it.
Json to_entry(const Item& item);

/// The result of any command.
FileKind result_file();

}  // namespace lockstep
