// What each tensor and each skipped entry counts for in the verdict. docs/diff.md has the table.
#pragma once

#include "harness/diff/diff.hpp"

namespace lockstep {

/// Adds an item for each. A pair that agrees but proves nothing loses its status `pass`.
void add_items(Checklist& list, DiffReport& report, bool only_common);

}  // namespace lockstep
