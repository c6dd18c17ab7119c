// TensorBoard's event files: TFRecord framing around `Event` messages.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::bisect {

struct SummaryValue {
  std::string tag;
  int64_t step = 0;
  double wall_time = 0;
  std::optional<double> scalar;  ///< None for an image, a histogram or a text.
};

/// Throws InputError, which starts with `name`, if a record is torn or damaged.
void for_each_summary(std::string_view records, const std::string& name,
                      const std::function<void(const SummaryValue&)>& visit);

}  // namespace lockstep::bisect
