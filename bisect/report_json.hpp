#pragma once

#include <nlohmann/json_fwd.hpp>

#include "bisect/bisect.hpp"

namespace lockstep::bisect {

/// The keys of docs/bisecting.md.
nlohmann::ordered_json json_of(const Report& report);

}  // namespace lockstep::bisect
