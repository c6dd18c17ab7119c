#include "harness/diff/golden/sketch_causes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/median.hpp"
#include "engine/base/text.hpp"

namespace lockstep {
namespace {

/// The bucket that holds most of the error beyond the even noise, and less of the values.
std::optional<int64_t> bucket_at_fault(const SketchErrors& errors, size_t partition) {
  std::vector<double> estimates;
  for (const BucketError& error : errors.in(partition)) estimates.push_back(error.estimate);
  const auto top = std::ranges::max_element(estimates) - estimates.begin();
  const double largest = estimates[top];
  const double noise = estimates.size() < 4 ? 0 : 4 * median(estimates);
  double rest = 0;
  for (const double estimate : estimates) rest += std::max(0.0, estimate - noise);
  rest -= std::max(0.0, largest - noise);
  const Sketch& sketch = errors.expected();
  const bool most_of_it = sketch.partitions[partition].buckets[top].squares > 0.75 * sketch.squares;
  if (most_of_it || !(largest > std::max(2 * noise, 8 * rest))) return {};
  return top;
}

/// The samples are far apart, so only a cause that needs no neighbours can be read from them.
std::optional<Diagnosis> cause_in_samples(const SketchErrors& errors,
                                          std::span<const double> tolerances) {
  const Shape shape{std::ssize(tolerances)};
  Array<double> expected(shape);
  Array<double> actual(shape);
  expected.values = errors.expected().samples;
  actual.values = errors.actual().samples;
  size_t wrong = 0;
  for (size_t i = 0; i < tolerances.size(); ++i) {
    wrong += ElementPair{0, expected.values[i], actual.values[i], tolerances[i]}.wrong();
  }
  if (wrong < 8) return {};
  Diagnosis found = diagnose(expected, actual, tolerances);
  constexpr std::array telling{Cause::scale, Cause::offset, Cause::precision, Cause::zeros};
  if (std::ranges::count(telling, found.cause) == 0) return {};
  return Diagnosis{found.cause, fmt::format("in {} exact samples, {}", shape[0], found.finding),
                   found.advice};
}

}  // namespace

std::optional<Diagnosis> where_the_error_lies(const SketchErrors& errors) {
  std::vector<std::string> places;
  bool last = true;
  bool zeros = false;
  for (size_t p = 0; p + 1 < errors.expected().partitions.size(); ++p) {
    const std::optional<int64_t> bucket = bucket_at_fault(errors, p);
    if (!bucket) continue;
    const std::vector<Bucket>& found = errors.actual().partitions[p].buckets;
    places.push_back(errors.place_of(p, *bucket));
    last = last && *bucket + 1 == std::ssize(found);
    zeros = zeros || found[*bucket].nonzero == 0;
  }
  if (places.empty()) return {};
  const std::string finding = "the error lies in " + join(places, " and ");
  if (last) return Diagnosis{Cause::tail, finding + ", at the end", "look at a loop's remainder"};
  if (zeros) return Diagnosis{Cause::zeros, finding + ", where the actual values are zeros"};
  return Diagnosis{Cause::unknown, finding};
}

Diagnosis diagnose_others(const SketchErrors& errors) {
  const Sketch& expected = errors.expected();
  const Sketch& actual = errors.actual();
  if (actual.lost != expected.lost) {
    std::string finding = fmt::format(
        "NaN or +inf in {} of the elements, and in {} of the golden's", actual.lost, expected.lost);
    if (expected.lost == 0) {
      finding += "; the first is " + to_string(position_of(actual.first_lost, expected.plan.shape));
    }
    return {Cause::non_finite, finding, "look for an overflow, or a division by zero"};
  }
  const bool fillers = expected.fillers.nonzero > 0;
  return {fillers ? Cause::unknown : Cause::non_finite,
          fmt::format("its {} values that are {} are not the golden's {}, or lie elsewhere",
                      actual.others,
                      fillers ? "far larger than the rest" : "not finite or are a type's lowest",
                      expected.others),
          fillers || expected.plan.masked ? "compare the masks" : ""};
}

Diagnosis diagnose_sketch(const SketchErrors& errors, std::span<const double> tolerances) {
  if (std::optional<Diagnosis> found = where_the_error_lies(errors)) return *found;
  if (std::optional<Diagnosis> found = cause_in_samples(errors, tolerances)) return *found;
  const double error = errors.values().relative_error();
  const double change = errors.actual().squares / errors.expected().squares - 1;
  if (error > 0x1p-7 && std::abs(change) < error * error / 4096) {
    return {Cause::unknown, "it differs, but has the same norm, as if its values were reordered"};
  }
  return {Cause::unknown, "it differs, in no pattern that a sketch shows"};
}

}  // namespace lockstep
